// HostMemory reads from /proc and /sys how much RAM a rank and its descendants, such as data loader
// workers, use, and how much they may use. Each function leaves `reading` as it is if the process
// has gone.
//
// It is not thread-safe, so the Sampler owns one for each of its two threads.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <vector>

#include "rankmem/v1/readings.pb.h"

namespace rankmem::relay {

class HostMemory {
 public:
  // `root` is `/`, except in tests.
  explicit HostMemory(pid_t rank, std::filesystem::path root = "/")
      : rank_(rank), root_(std::move(root)) {}

  // Reads the rank's own memory, which takes microseconds.
  void ReadProcess(v1::HostReading& reading) const;
  // Reads the memory of the rank's descendants. The kernel walks their page tables for this, which
  // takes milliseconds for each gigabyte.
  void ReadWorkers(v1::HostReading& reading);
  // Reads the tightest limit of the rank's cgroups, version 1 or 2, or else the host's RAM.
  void ReadLimit(v1::HostReading& reading) const;

 private:
  std::filesystem::path Folder(pid_t pid) const { return root_ / "proc" / std::to_string(pid); }
  std::vector<pid_t> Descendants();

  pid_t rank_;
  std::filesystem::path root_;
  std::map<pid_t, pid_t> parents_;  // of every process, so that each is asked once
};

}  // namespace rankmem::relay
