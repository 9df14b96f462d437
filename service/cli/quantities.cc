#include "service/cli/quantities.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <map>
#include <optional>

#include "aggregator/diagnose/thresholds.h"
#include "client/transport/settings.h"

namespace rankmem::cli {
namespace {

// A number with one of `units`, which only 0 can do without.
std::optional<double> Measure(const std::string& text, const std::map<std::string, double>& units) {
  constexpr double kMost = 0x1p62;
  const size_t split = std::min(text.find_first_not_of("0123456789. "), text.size());
  const auto unit = units.find(absl::AsciiStrToLower(text.substr(split)));
  double number = 0;
  if (!absl::SimpleAtod(text.substr(0, split), &number)) return std::nullopt;
  if (unit != units.end()) return std::min(number * unit->second, kMost);
  return number == 0 && split == text.size() ? std::optional(0.0) : std::nullopt;
}

}  // namespace

absl::StatusOr<uint64_t> ParseBytes(const std::string& text) {
  const auto bytes = Measure(text, {{"b", 1},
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

absl::StatusOr<int64_t> ParseAge(const std::string& text) {
  const auto nanoseconds = Measure(text, {{"s", 1e9}, {"m", 60e9}, {"h", 3600e9}, {"d", 86'400e9}});
  if (nanoseconds) return static_cast<int64_t>(*nanoseconds);
  return absl::InvalidArgumentError(fmt::format("'{}' is not a time such as 90d or 12h", text));
}

absl::StatusOr<v1::Thresholds> ThresholdsFrom(const std::vector<std::string>& settings) {
  std::vector<std::string> all = absl::StrSplit(transport::Setting("RANKMEM_THRESHOLDS"),
                                                absl::ByAnyChar(", "), absl::SkipEmpty());
  if (const auto variable = diagnose::ParseThresholds(all); !variable.ok())
    return absl::InvalidArgumentError("in RANKMEM_THRESHOLDS, " +
                                      std::string(variable.status().message()));
  all.insert(all.end(), settings.begin(), settings.end());
  return diagnose::ParseThresholds(all);
}

absl::StatusOr<Threshold> Threshold::Parse(const std::string& text) {
  if (const auto percent = Measure(text, {{"%", 1}})) return Threshold(*percent, true);
  if (const auto bytes = ParseBytes(text); bytes.ok())
    return Threshold(static_cast<double>(*bytes), false);
  return absl::InvalidArgumentError(
      fmt::format("'{}' is neither a share such as 5% nor a size such as 512MiB", text));
}

bool Threshold::IsExceeded(uint64_t before_bytes, uint64_t after_bytes) const {
  if (after_bytes <= before_bytes) return false;
  const auto growth = static_cast<double>(after_bytes - before_bytes);
  return is_percent_ ? 100 * growth > amount_ * static_cast<double>(before_bytes)
                     : growth > amount_;
}

}  // namespace rankmem::cli
