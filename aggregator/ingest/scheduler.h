// A Scheduler gives the Ingestor the threads and the clock that it does not have. The IngestLoop is
// the real one. A test's runs each job on the test's own thread, at a moment that the test chooses.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace rankmem {

class Scheduler {
 public:
  virtual ~Scheduler() = default;

  // Runs `work` on any thread, and afterwards `then` on the ingest thread, from which this must be
  // called. Either may have run when the call returns. The jobs of different runs take turns.
  virtual void Offload(const std::string& run, std::function<void()> work,
                       std::function<void()> then) = 0;
  // Returns the Unix time. Any thread may call this.
  virtual int64_t NowNs() const = 0;
};

}  // namespace rankmem
