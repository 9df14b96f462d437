#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::relay {

// Has the rank print one line.
using WarningSink = std::function<void(const std::string&)>;

// Where a relay's batches go. It has no thread: its owner calls Poll regularly.
class Destination {
 public:
  virtual ~Destination() = default;

  virtual void Send(const v1::Batch& batch) = 0;
  virtual void Poll() = 0;
  // Call after the last batch. It returns within seconds unless it is making progress.
  virtual void Finish() = 0;

  // While it has none, the relay stops reading, and the probe counts what no longer fits in the
  // ring.
  virtual bool has_room() const = 0;
  // How many events would be lost with this process.
  virtual uint64_t unacknowledged_events() const = 0;
};

// Writes a recording into `folder`.
std::unique_ptr<Destination> RecordTo(const std::filesystem::path& folder, const v1::Hello& hello,
                                      uint64_t first_sequence, WarningSink warn);

}  // namespace rankmem::relay
