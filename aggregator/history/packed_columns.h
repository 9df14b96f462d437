// A PackedColumn encodes one member of many structs, such as the size of each allocation, as a
// packed Protobuf field. codec.cc stores every analysed event this way, because a generated message
// takes several times as long: it first copies the numbers and then measures them.
//
// A column is a local variable of the function that encodes.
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

// The methods that add are always inlined, so that a loop keeps its columns' ends in registers.
class PackedColumn {
 public:
  // There is room for `rows` numbers.
  explicit PackedColumn(size_t rows)
      : begin_(std::make_unique_for_overwrite<Bytes>(kMaxVarintBytes * rows)), end_(begin_.get()) {}

  // Whether a number takes one byte or two is hard to predict, so that is decided without a branch.
  [[gnu::always_inline]] void Add(uint64_t number) {
    if (number >= uint64_t{1} << 14U) {
      end_ = Output::WriteVarint64ToArray(number, end_);
      return;
    }
    const unsigned has_more = number >= 0x80 ? 1 : 0;
    end_[0] = static_cast<uint8_t>(number | has_more << 7U);
    end_[1] = static_cast<uint8_t>(number >> 7U);
    end_ += 1 + has_more;
  }

  // Does the same, and is faster if nearly all of the column's numbers are below 128.
  [[gnu::always_inline]] void AddSmall(uint64_t number) {
    if (number < 0x80) [[likely]] {
      *end_++ = static_cast<uint8_t>(number);
    } else {
      end_ = Output::WriteVarint64ToArray(number, end_);
    }
  }

  // Appends the column to `message`, as its field `field`.
  [[gnu::always_inline]] void AppendTo(std::string& message, int field) const {
    AppendField(
        message, field,
        {reinterpret_cast<const char*>(begin_.get()), static_cast<size_t>(end_ - begin_.get())});
  }

 private:
  using Output = google::protobuf::io::CodedOutputStream;
  using Bytes = uint8_t[];  // NOLINT(modernize-avoid-c-arrays): a vector would zero them first

  static constexpr size_t kMaxVarintBytes = 10;

  static void AppendField(std::string& message, int field, std::string_view content) {
    constexpr uint32_t kHasLength = 2;  // the wire type
    if (content.empty()) return;
    std::array<uint8_t, 2 * kMaxVarintBytes> head{};
    uint8_t* end =
        Output::WriteTagToArray(static_cast<uint32_t>(field) << 3U | kHasLength, head.data());
    end = Output::WriteVarint64ToArray(content.size(), end);
    message.append(reinterpret_cast<const char*>(head.data()), end - head.data()).append(content);
  }

  std::unique_ptr<Bytes> begin_;
  uint8_t* end_;
};

// Appends to `message` the packed field `field`, which has `number_of` each item.
template <typename Items, typename NumberOf>
void AppendColumn(std::string& message, int field, const Items& items, NumberOf number_of) {
  PackedColumn column(items.size());
  for (const auto& item : items) column.Add(std::invoke(number_of, item));
  column.AppendTo(message, field);
}

}  // namespace rankmem::history
