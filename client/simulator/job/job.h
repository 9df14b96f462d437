// The launcher's side of the simulator.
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

// What a job has done that a real one would have done otherwise.
struct Findings {
  std::vector<BlindReads> blind_reads;  // the most frequent first
  std::vector<std::string> not_simulated;
  // What the guard has held back. A folder stands for all that is in it.
  std::vector<std::filesystem::path> not_written;
  std::vector<std::filesystem::path> not_replaced;
  std::vector<std::filesystem::path> not_removed;
  std::vector<std::string> not_uploaded;
};

// One command on simulated GPUs, with all its descendants. It owns their shared temporary folder.
class Job {
 public:
  // Throws `std::filesystem::filesystem_error` if the folder cannot be made.
  explicit Job(JobOptions options);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  // Deletes all that was held back, and the empty folders that the job has made for it.
  ~Job();

  // What to add to the command's environment.
  std::map<std::string, std::string> Variables() const;

  // Call this when the command has ended.
  Findings ReadFindings() const;

 private:
  JobOptions options_;
  std::filesystem::path folder_;
};

}  // namespace rankmem::simulator
