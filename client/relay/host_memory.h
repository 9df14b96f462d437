// What the kernel says of a rank's memory. `root` is `/`, except in tests.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <vector>

#include "rankmem/v1/readings.pb.h"

namespace rankmem::relay {

// Not thread-safe. Each function leaves `reading` as it is if the process has gone.
class HostMemory {
 public:
  explicit HostMemory(pid_t rank, std::filesystem::path root = "/")
      : rank_(rank), root_(std::move(root)) {}

  // The process itself. Takes microseconds.
  void ReadProcess(v1::HostReading& reading) const;
  // Its descendants. The kernel walks their page tables, which takes milliseconds for a gigabyte.
  void ReadWorkers(v1::HostReading& reading);
  // The tightest limit of its cgroups, version 1 or 2, or else of the host.
  void ReadLimit(v1::HostReading& reading) const;

 private:
  std::filesystem::path Folder(pid_t pid) const { return root_ / "proc" / std::to_string(pid); }
  std::vector<pid_t> Descendants();

  pid_t rank_;
  std::filesystem::path root_;
  std::map<pid_t, pid_t> parents_;  // of every process, so that each is asked once
};

}  // namespace rankmem::relay
