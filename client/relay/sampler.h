// A Sampler keeps the latest readings of one rank. Readings are the figures that are measured
// rather than derived from allocations, such as the process's RAM and a GPU's free memory. They
// come from the probe, the kernel and the GPU's driver.
//
// The relay's main loop owns the Sampler, and calls it from that one thread. Three readings are
// slow: the memory of the rank's worker processes, the cgroup's limit, and the GPUs, whose driver
// can even hang. One round of these is called a survey. The constructor makes the first, which has
// no GPUs yet. Each Read asks a background thread for another, and returns the latest results
// without waiting. That thread uses at most half a percent of a core.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>

#include "client/relay/host_memory.h"
#include "client/ring/record.h"
#include "rankmem/v1/readings.pb.h"

namespace rankmem::relay {

class Sampler {
 public:
  explicit Sampler(pid_t rank);
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  ~Sampler();

  void Note(const ring::ReadingRecord& record);
  void NoteReserved(ring::Device device, uint64_t bytes);
  // Returns the latest readings, and asks for another survey.
  v1::Readings Read();

 private:
  struct Shared;

  HostMemory host_;
  v1::HostReading own_;  // what needs no survey
  std::chrono::steady_clock::time_point next_process_reading_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace rankmem::relay
