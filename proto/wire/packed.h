#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace rankmem::wire {

// Appends a field of Protobuf's wire format that has a length, such as a nested message.
inline void AppendField(std::string& message, int field, std::string_view bytes) {
  using google::protobuf::io::CodedOutputStream;
  std::array<uint8_t, 16> head{};
  uint8_t* end =
      CodedOutputStream::WriteVarint32ToArray(static_cast<uint32_t>(field) << 3U | 2U, head.data());
  end = CodedOutputStream::WriteVarint64ToArray(bytes.size(), end);
  message.append(reinterpret_cast<const char*>(head.data()), end - head.data()).append(bytes);
}

// Appends a packed column with `number_of` each item. A generated message would first copy the
// numbers and then measure them, which takes several times as long.
template <typename Items, typename NumberOf>
void AppendColumn(std::string& message, int field, const Items& items, NumberOf number_of) {
  constexpr size_t kMaxVarintBytes = 10;
  const size_t count = items.size();
  if (count == 0) return;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would zero it first
  const auto column = std::make_unique_for_overwrite<uint8_t[]>(kMaxVarintBytes * count);
  uint8_t* end = column.get();
  for (const auto& item : items) {
    end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
        static_cast<uint64_t>(std::invoke(number_of, item)), end);
  }
  AppendField(
      message, field,
      {reinterpret_cast<const char*>(column.get()), static_cast<size_t>(end - column.get())});
}

}  // namespace rankmem::wire
