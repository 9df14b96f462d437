// A layout, and the measurements at a failure, each take many records in the ring. A DetailReader
// puts those together into the message that a batch carries.
//
// The Batcher owns it, and uses it from the relay's main thread.
#pragma once

#include <optional>
#include <variant>

#include "client/ring/record.h"
#include "rankmem/v1/ingest.pb.h"

namespace rankmem::relay {

class DetailReader {
 public:
  using Message = std::variant<v1::Layout, v1::FailureDetail>;

  // Returns the message that `record` completes, if it completes one.
  std::optional<Message> Add(const ring::DetailRecord& record);

 private:
  v1::Layout layout_;
  v1::FailureDetail failure_;
};

}  // namespace rankmem::relay
