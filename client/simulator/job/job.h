// A Job is one command on simulated GPUs, with all its descendants, as its launcher sees it. It
// makes the temporary folder that those processes share, gives the variables that load the
// simulator into them, and afterwards reads what they have left in the folder.
//
// The command that starts it owns the Job, and uses it from one thread.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "client/simulator/job/gpu_models.h"

namespace rankmem::simulator {

struct JobOptions {
  int gpus = 1;
  const GpuModel* model = nullptr;
  uint64_t capacity_bytes = 0;  // of each GPU
  bool allow_writes = false;
  std::filesystem::path libraries{};  // the folder with the simulator's libraries
  std::filesystem::path cache{};      // where compiled kernels are kept from job to job
};

struct BlindReads {
  std::string place;  // such as "train.py:40"
  uint64_t count = 0;
};

// Findings are what a job has done that a real one would have done otherwise.
struct Findings {
  std::vector<BlindReads> blind_reads;  // the most frequent first
  std::vector<std::string> not_simulated;
  // These are what the guard has held back. A folder stands for all that is in it.
  std::vector<std::filesystem::path> not_written;
  std::vector<std::filesystem::path> not_replaced;
  std::vector<std::filesystem::path> not_removed;
  std::vector<std::string> not_uploaded;
};

class Job {
 public:
  // Throws `std::filesystem::filesystem_error` if the folder cannot be made.
  explicit Job(JobOptions options);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  // Deletes all that was held back, and the empty folders that the job has made for it.
  ~Job();

  const JobOptions& options() const { return options_; }

  // Returns the variables to add to the command's environment.
  std::map<std::string, std::string> Variables() const;

  // Call this when the command has ended.
  Findings ReadFindings() const;

 private:
  JobOptions options_;
  std::filesystem::path folder_;
};

}  // namespace rankmem::simulator
