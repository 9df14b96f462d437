// Allowances are the GPU memory that a rank needs outside torch's allocator: its CUDA context,
// NCCL's buffers and other libraries' workspaces. A simulation cannot compute them, so each has a
// default, which an earlier real run or a flag replaces. Each says where its size comes from.
//
// It is a plain value, which is part of a plan's request.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/simulator/job/settings.h"
#include "rankmem/trial/v1/trial.pb.h"
#include "rankmem/v1/plan.pb.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem::cli {

class Allowances {
 public:
  // Begins with the defaults of a simulator that has these `settings`.
  explicit Allowances(simulator::Settings settings);

  // These round the size up to whole MiB. NCCL's is for all of a rank's communicators together.
  void SetContext(uint64_t bytes, const std::string& source);
  void SetNccl(uint64_t bytes, const std::string& source);
  void SetWorkspaces(uint64_t bytes, const std::string& source);

  // Takes the most that any of the `steps` of the real run `run` has measured.
  absl::Status SetFromRun(const std::string& run, const v1::ListStepsResponse& steps);

  // Returns what the simulator is to take from a GPU as soon as a rank uses it.
  uint64_t BytesAtStart() const;
  // If this is true, BytesAtStart includes NCCL's buffers, and communicators must take no more.
  bool has_fixed_nccl() const { return nccl_.has_value(); }

  // Returns the allowances of the rank that has made this report.
  std::vector<v1::Allowance> OfRank(const trial::v1::RankReport& report) const;

 private:
  v1::Allowance NcclOf(const trial::v1::RankReport& report) const;

  simulator::Settings settings_;
  v1::Allowance context_;
  std::optional<v1::Allowance> nccl_;
  v1::Allowance workspaces_;
};

// Returns the sum of a rank's allowances.
uint64_t AllowanceBytes(const v1::PlannedRank& rank);

}  // namespace rankmem::cli
