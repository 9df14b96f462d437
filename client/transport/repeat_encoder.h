// RepeatEncoder abbreviates repeating steps on their way to the aggregator. When two steps in a row
// have equal events, those events become the connection's pattern. From then on, a batch that
// follows the pattern is sent as its times alone, about one byte for each event.
//
// Only the network stream is abbreviated: spools and recordings hold every event. This class is all
// that the sending side knows of repeating steps, and its counterpart is the aggregator's
// RepeatDetector. Each connection owns an encoder, which is not thread-safe.
#pragma once

#include <string>

#include "proto/wire/batch.h"

namespace rankmem::transport {

class RepeatEncoder {
 public:
  // Replaces the events of `batch` by a v1::Repetition if they follow the pattern. It must see
  // every batch of the connection, in order.
  void Encode(v1::Batch& batch);

 private:
  void EndStep();

  // These three have no times.
  v1::EventColumns step_;
  v1::EventColumns step_before_;
  v1::EventColumns pattern_;
  std::string unsent_pattern_;
  bool follows_pattern_ = false;  // so far in this step
};

}  // namespace rankmem::transport
