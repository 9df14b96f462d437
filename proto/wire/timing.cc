#include "proto/wire/timing.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace rankmem::wire {
namespace {

struct Sum {
  uint64_t of_short = 0;
  uint64_t long_count = 0;
};

// Adds up the deltas in blocks of a fixed length, which compilers turn into vector instructions.
Sum SumOf(std::string_view deltas) {
  constexpr size_t kBlock = 64;
  Sum sum;
  const auto add = [&](size_t first, auto count) {
    uint16_t bytes = 0;
    uint8_t longs = 0;
    for (size_t i = 0; i < count; ++i) {
      const auto delta = static_cast<uint8_t>(deltas[first + i]);
      bytes += delta;
      longs += delta == kLongDelta ? 1 : 0;
    }
    sum.of_short += bytes - uint64_t{kLongDelta} * longs;
    sum.long_count += longs;
  };
  size_t first = 0;
  for (; first + kBlock <= deltas.size(); first += kBlock)
    add(first, std::integral_constant<size_t, kBlock>());
  add(first, deltas.size() - first);
  return sum;
}

__int128_t TimeAfter(const v1::Timing& timing, Sum sum) {
  __int128_t units = sum.of_short;
  for (int i = 0; std::cmp_less(i, sum.long_count); ++i) units += timing.long_deltas(i);
  return timing.base_time_ns() + units * std::max(timing.time_unit_ns(), 1U);
}

}  // namespace

v1::Timing TimingOf(const v1::EventColumns& columns) {
  v1::Timing timing;
  timing.set_base_time_ns(columns.base_time_ns());
  timing.set_time_unit_ns(columns.time_unit_ns());
  std::string& deltas = *timing.mutable_deltas();
  deltas.reserve(columns.time_deltas_size());
  for (const uint64_t delta : columns.time_deltas()) {
    deltas += static_cast<char>(std::min<uint64_t>(delta, kLongDelta));
    if (delta >= kLongDelta) timing.add_long_deltas(delta);
  }
  return timing;
}

std::optional<int64_t> EndOf(const v1::Timing& timing) {
  const Sum sum = SumOf(timing.deltas());
  if (timing.base_time_ns() < 0 || std::cmp_not_equal(sum.long_count, timing.long_deltas_size()))
    return std::nullopt;
  const __int128_t end_ns = TimeAfter(timing, sum);
  return end_ns <= INT64_MAX / 2 ? std::optional(static_cast<int64_t>(end_ns)) : std::nullopt;
}

int64_t TimeAfter(const v1::Timing& timing, size_t events) {
  return static_cast<int64_t>(
      TimeAfter(timing, SumOf(std::string_view(timing.deltas()).substr(0, events))));
}

std::vector<uint64_t> DeltasOf(const v1::Timing& timing) {
  std::vector<uint64_t> deltas;
  deltas.reserve(timing.deltas().size());
  int longs = 0;
  for (const char byte : timing.deltas()) {
    const auto delta = static_cast<uint8_t>(byte);
    deltas.push_back(delta == kLongDelta ? timing.long_deltas(longs++) : delta);
  }
  return deltas;
}

}  // namespace rankmem::wire
