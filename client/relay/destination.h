// A Destination is where a relay's batches go: to an aggregator (see uplink.h), or into a recording
// on disk. The relay's main loop owns one, and uses it from that one thread. A Destination makes
// progress only when it is called, so the loop calls Poll regularly.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::relay {

// A WarningSink has the rank print one line on its standard error.
using WarningSink = std::function<void(const std::string&)>;

class Destination {
 public:
  virtual ~Destination() = default;

  virtual void Send(const v1::Batch& batch) = 0;
  virtual void Poll() = 0;
  // Call this after the last batch. It returns within seconds unless it is making progress.
  virtual void Finish() = 0;

  // While there is no room, the relay stops reading the ring, and the probe drops and counts what
  // no longer fits there.
  virtual bool has_room() const = 0;
  // Returns how many events would be lost if the relay were killed now.
  virtual uint64_t unacknowledged_events() const = 0;
};

// Returns a Destination that writes a recording into `folder`.
std::unique_ptr<Destination> RecordTo(const std::filesystem::path& folder, const v1::Hello& hello,
                                      uint64_t first_sequence, WarningSink warn);

}  // namespace rankmem::relay
