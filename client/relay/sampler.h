#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>

#include "client/relay/host_memory.h"
#include "client/ring/record.h"
#include "rankmem/v1/readings.pb.h"

namespace rankmem::relay {

// Keeps the latest readings of one rank: the probe's, the kernel's and the driver's.
//
// Workers, limits and GPUs can take long to read, and a driver can hang, so a thread of its own
// surveys those after each Read, within half a percent of a core. Nothing ever
// waits for that thread. The functions are for one other.
class Sampler {
 public:
  explicit Sampler(pid_t rank);
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  ~Sampler();

  void Note(const ring::ReadingRecord& record);
  void NoteReserved(ring::Device device, uint64_t bytes);
  // Also has another survey begin.
  v1::Readings Read();

 private:
  struct Shared;

  HostMemory host_;
  v1::HostReading own_;  // what needs no survey
  std::chrono::steady_clock::time_point next_process_reading_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace rankmem::relay
