// AppendColumn encodes one member of many structs, such as the size of each allocation, as a packed
// Protobuf field. codec.cc stores every analysed event this way, because a generated message takes
// several times as long: it first copies the numbers and then measures them.
//
// The function keeps no state, so any thread may call it. The caller owns the output.
#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace rankmem::history {

// Returns a function that gives each item's `number_of` minus that of the item before.
template <typename NumberOf>
auto DeltasOf(NumberOf number_of) {
  return [number_of, before = uint64_t{0}](const auto& item) mutable {
    const uint64_t number = std::invoke(number_of, item);
    return number - std::exchange(before, number);
  };
}

// Whether a number takes one byte or two is hard to predict, so that is decided without a branch.
// This may write one byte beyond the end that it returns.
inline uint8_t* WriteVarint(uint64_t number, uint8_t* to) {
  if (number >= uint64_t{1} << 14U)
    return google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(number, to);
  const unsigned has_more = number >= 0x80 ? 1 : 0;
  to[0] = static_cast<uint8_t>(number | has_more << 7U);
  to[1] = static_cast<uint8_t>(number >> 7U);
  return to + 1 + has_more;
}

// Appends to `message` the packed field `field`, which has `number_of` each item.
template <typename Items, typename NumberOf>
void AppendColumn(std::string& message, int field, const Items& items, NumberOf number_of) {
  using google::protobuf::io::CodedOutputStream;
  constexpr size_t kMaxVarintBytes = 10;
  constexpr uint32_t kHasLength = 2;  // the wire type
  if (items.empty()) return;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would zero it first
  const auto column = std::make_unique_for_overwrite<uint8_t[]>(kMaxVarintBytes * items.size());
  uint8_t* end = column.get();
  for (const auto& item : items) {
    const auto value = std::invoke(number_of, item);
    const auto number = static_cast<uint64_t>(value);
    if (sizeof(value) == 1 && number < 0x80) {
      *end++ = static_cast<uint8_t>(number);
    } else {
      end = WriteVarint(number, end);
    }
  }
  const size_t size = end - column.get();
  std::array<uint8_t, 2 * kMaxVarintBytes> head{};
  end = CodedOutputStream::WriteTagToArray(static_cast<uint32_t>(field) << 3U | kHasLength,
                                           head.data());
  end = CodedOutputStream::WriteVarint64ToArray(size, end);
  message.append(reinterpret_cast<const char*>(head.data()), end - head.data())
      .append(reinterpret_cast<const char*>(column.get()), size);
}

}  // namespace rankmem::history
