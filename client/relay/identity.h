// These functions work out which rank of which run a process is, from what the program says and
// from the variables of torchrun, Open MPI and Slurm. A relay calls them once, as it starts. They
// keep no state, and are thread-safe.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace rankmem::relay {

// An Environment returns a variable's value, or the empty string.
using Environment = std::function<std::string(const char* name)>;

// A Place is a process's position in its job.
struct Place {
  uint32_t rank = 0;
  uint32_t world_size = 1;

  bool operator==(const Place&) const = default;
};

// Hints are what the training program itself knows.
struct Hints {
  std::string run{};
  std::string program{};          // names the run when nothing else does
  std::optional<Place> stated{};  // by the user, who is always right
  std::optional<Place> group{};   // by the process group
  bool helper = false;            // started by a rank, and so a run of its own
};

struct Identity {
  std::string run;
  Place place;
  std::string launch;  // see v1::Hello
};

// Returns the name that the user's or the scheduler's variables give the run, or the empty string.
std::string RunNameFrom(const Environment& environment);

// Fails if a launcher's variables are not a rank and a larger world size.
absl::StatusOr<Identity> Identify(const Hints& hints, const Environment& environment,
                                  const std::string& host);

}  // namespace rankmem::relay
