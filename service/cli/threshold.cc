#include "service/cli/threshold.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <map>

namespace rankmem::cli {

absl::StatusOr<Threshold> Threshold::Parse(const std::string& text) {
  const std::map<std::string, double> units = {{"%", 1},        {"b", 1},       {"kb", 1e3},
                                               {"mb", 1e6},     {"gb", 1e9},    {"kib", 0x1p10},
                                               {"mib", 0x1p20}, {"gib", 0x1p30}};
  const size_t split = std::min(text.find_first_not_of("0123456789. "), text.size());
  const auto unit = units.find(absl::AsciiStrToLower(text.substr(split)));
  double number = 0;
  if (absl::SimpleAtod(text.substr(0, split), &number)) {
    if (unit != units.end()) return Threshold(number * unit->second, unit->first == "%");
    if (number == 0 && split == text.size()) return Threshold(0, false);
  }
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
