#include "service/cli/render/quantities.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <map>

namespace rankmem::cli {
namespace {

// Reads a number that is followed by one of `units`, and returns their product. 0 needs no unit.
std::optional<double> ParseWithUnit(const std::string& text,
                                    const std::map<std::string, double>& units) {
  constexpr double kLargest = 0x1p62;
  const size_t split = std::min(text.find_first_not_of("0123456789. "), text.size());
  const auto unit = units.find(absl::AsciiStrToLower(text.substr(split)));
  double number = 0;
  if (!absl::SimpleAtod(text.substr(0, split), &number)) return std::nullopt;
  if (unit != units.end()) return std::min(number * unit->second, kLargest);
  return number == 0 && split == text.size() ? std::optional(0.0) : std::nullopt;
}

}  // namespace

absl::StatusOr<uint64_t> ParseBytes(const std::string& text) {
  const auto bytes = ParseWithUnit(text, {{"b", 1},
                                          {"kb", 1e3},
                                          {"mb", 1e6},
                                          {"gb", 1e9},
                                          {"tb", 1e12},
                                          {"kib", 0x1p10},
                                          {"mib", 0x1p20},
                                          {"gib", 0x1p30},
                                          {"tib", 0x1p40}});
  if (bytes) return static_cast<uint64_t>(*bytes);
  return absl::InvalidArgumentError(fmt::format("'{}' is not a size such as 512MiB", text));
}

absl::StatusOr<int64_t> ParseDurationNs(const std::string& text) {
  const auto nanoseconds =
      ParseWithUnit(text, {{"s", 1e9}, {"m", 60e9}, {"h", 3600e9}, {"d", 86'400e9}});
  if (nanoseconds) return static_cast<int64_t>(*nanoseconds);
  return absl::InvalidArgumentError(fmt::format("'{}' is not a time such as 90d or 12h", text));
}

std::optional<double> ParsePercent(const std::string& text) {
  return ParseWithUnit(text, {{"%", 1}});
}

}  // namespace rankmem::cli
