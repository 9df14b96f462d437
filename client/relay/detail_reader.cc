#include "client/relay/detail_reader.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "proto/wire/batch.h"
#include "proto/wire/protocol.h"

namespace rankmem::relay {

static_assert(static_cast<int>(ring::LayoutReason::kFailure) == v1::LAYOUT_REASON_FAILURE &&
              static_cast<int>(ring::LayoutReason::kRetry) == v1::LAYOUT_REASON_RETRY);
static_assert(ring::DetailRecord::kMaxSegments <= wire::kMaxLayoutSegments &&
              ring::DetailRecord::kMaxAddresses <= wire::kMaxLayoutAddresses);

std::optional<DetailReader::Message> DetailReader::Add(const ring::DetailRecord& record) {
  using ring::Detail;
  const auto& values = record.values;
  v1::FailureReading& reading = *failure_.mutable_reading();
  switch (record.detail) {
    case Detail::kSegment:
    case Detail::kExpandableSegment: {
      v1::Segment& segment = *layout_.add_segments();
      segment.set_address(values[0]);
      segment.set_bytes(values[1]);
      segment.set_stream(values[2]);
      segment.set_expandable(record.detail == Detail::kExpandableSegment);
      break;
    }
    case Detail::kPool:
      if (!layout_.segments().empty()) {
        v1::PoolId& pool = *layout_.mutable_segments()->rbegin()->mutable_pool();
        pool.set_first(values[0]);
        pool.set_second(values[1]);
      }
      break;
    case Detail::kAddresses:
      for (const uint64_t address : std::span(values).first(std::min<size_t>(record.count, 3)))
        layout_.add_addresses(address);
      break;
    case Detail::kEndOfLayout:
      layout_.set_device(record.device);
      layout_.set_reason(static_cast<v1::LayoutReason>(values[0]));
      return std::exchange(layout_, {});
    case Detail::kLibrary: {
      const std::string_view text(reinterpret_cast<const char*>(values.data()), sizeof(values));
      reading.set_library(wire::ValidUtf8(text.substr(0, record.count)));
      break;
    }
    case Detail::kCapacityBytes:
      reading.set_capacity_bytes(values[0]);
      break;
    case Detail::kLimitBytes:
      reading.set_limit_bytes(values[0]);
      break;
    case Detail::kActiveBytes:
      reading.set_active_bytes(values[0]);
      break;
    case Detail::kProcessBytes:
      reading.set_process_bytes(values[0]);
      break;
    case Detail::kOtherProcess: {
      v1::GpuProcess& process = *reading.add_other_processes();
      process.set_pid(values[0]);
      process.set_bytes(values[1]);
      break;
    }
    case Detail::kEndOfFailure:
      failure_.set_device(record.device);
      reading.set_expandable_segments(values[0] != 0);
      return std::exchange(failure_, {});
  }
  return std::nullopt;
}

}  // namespace rankmem::relay
