#include "proto/wire/parse_batch.h"

#include <absl/functional/function_ref.h>
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>

namespace rankmem::wire {
namespace {

// Passes each field that has a length to `take`, and appends to `rest` the fields that it does not
// take. Returns false for a malformed message, and for a field that is neither that nor a varint.
bool SplitFields(std::string_view message, std::string& rest,
                 absl::FunctionRef<bool(uint32_t field, std::string_view content)> take) {
  constexpr uint32_t kVarint = 0;
  constexpr uint32_t kHasLength = 2;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(message.data()),
                                               static_cast<int>(message.size()));
  for (size_t begin = 0; begin < message.size(); begin = input.CurrentPosition()) {
    const uint32_t tag = input.ReadTag();
    const uint32_t type = tag & 7U;
    uint64_t number = 0;
    if ((type != kVarint && type != kHasLength) || !input.ReadVarint64(&number)) return false;
    if (type == kHasLength) {
      const std::string_view content = message.substr(input.CurrentPosition(), number);
      if (content.size() < number || !input.Skip(static_cast<int>(number))) return false;
      if (take(tag >> 3U, content)) continue;
    }
    rest += message.substr(begin, input.CurrentPosition() - begin);
  }
  return true;
}

using Block = std::array<uint8_t, 16>;

// Fills `block`, and returns whether each of its bytes is a whole varint.
bool ReadSingleBytes(const uint8_t* from, Block& block) {
  std::memcpy(block.data(), from, block.size());
  const auto [low, high] = std::bit_cast<std::array<uint64_t, 2>>(block);
  return ((low | high) & 0x8080'8080'8080'8080U) == 0;
}

// Appends the varints of a packed field. If one is malformed, it appends none and returns false.
template <typename Number>
bool AppendPacked(std::string_view packed, google::protobuf::RepeatedField<Number>& column) {
  const auto* next = reinterpret_cast<const uint8_t*>(packed.data());
  const uint8_t* const end = next + packed.size();
  if (packed.empty() || end[-1] >= 0x80) return false;  // So no varint runs over the end.
  const int before = column.size();
  column.Reserve(before + static_cast<int>(packed.size()));
  Number* last = column.AddNAlreadyReserved(static_cast<int>(packed.size()));
  while (next < end) {
    // In many columns nearly every number has one byte. The compiler copies a block of those with
    // vector instructions.
    const size_t left = end - next;
    if (Block block; left >= block.size() && ReadSingleBytes(next, block)) {
      for (size_t i = 0; i < block.size(); ++i) last[i] = block[i];
      last += block.size();
      next += block.size();
      continue;
    }
    for (const uint8_t* const stop = next + std::min(left, 2 * sizeof(Block)); next < stop;) {
      uint64_t byte = *next++;
      uint64_t number = byte & 0x7FU;
      for (unsigned shift = 7; byte >= 0x80; shift += 7) {
        if (shift > 63) {
          column.Truncate(before);
          return false;
        }
        byte = *next++;
        number |= (byte & 0x7FU) << shift;
      }
      *last++ = static_cast<Number>(number);
    }
  }
  column.Truncate(static_cast<int>(last - column.data()));
  return true;
}

bool AppendColumn(uint32_t field, std::string_view packed, v1::EventColumns& events) {
  switch (field) {
    case v1::EventColumns::kKindsFieldNumber:
      return AppendPacked(packed, *events.mutable_kinds());
    case v1::EventColumns::kTimeDeltasFieldNumber:
      return AppendPacked(packed, *events.mutable_time_deltas());
    case v1::EventColumns::kAllocationsFieldNumber:
      return AppendPacked(packed, *events.mutable_allocations());
    case v1::EventColumns::kSizesFieldNumber:
      return AppendPacked(packed, *events.mutable_sizes());
    case v1::EventColumns::kSitesFieldNumber:
      return AppendPacked(packed, *events.mutable_sites());
    case v1::EventColumns::kDevicesFieldNumber:
      return AppendPacked(packed, *events.mutable_devices());
    default:
      return false;
  }
}

// Returns false for events that are malformed, or encoded in another way than Protobuf's own.
bool ParseEvents(std::string_view bytes, v1::EventColumns& events) {
  std::string rest;
  v1::EventColumns others;
  const auto take = [&](uint32_t field, std::string_view packed) {
    return AppendColumn(field, packed, events);
  };
  if (!SplitFields(bytes, rest, take) || !others.ParseFromString(rest)) return false;
  events.MergeFrom(others);
  return others.kinds().empty() && others.time_deltas().empty() && others.allocations().empty() &&
         others.sizes().empty() && others.sites().empty() && others.devices().empty();
}

}  // namespace

bool ParseBatch(std::string_view bytes, v1::Batch& batch) {
  std::string rest;
  std::string_view events;
  const auto take = [&](uint32_t field, std::string_view content) {
    if (field != v1::Batch::kEventsFieldNumber || !events.empty()) return false;
    events = content;
    return !events.empty();
  };
  const bool parsed =
      SplitFields(bytes, rest, take) && batch.ParseFromString(rest) &&
      (events.empty() || (!batch.has_events() && ParseEvents(events, *batch.mutable_events())));
  // The generated code has the last word on all that is unusual.
  return parsed || batch.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

}  // namespace rankmem::wire
