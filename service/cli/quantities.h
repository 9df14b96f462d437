// Amounts as people type them.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "rankmem/v1/findings.pb.h"

namespace rankmem::cli {

// Such as `0`, `512MiB` and `1.5 GB`.
absl::StatusOr<uint64_t> ParseBytes(const std::string& text);
// Such as `90d`, `12h`, `30m` and `5s`; in nanoseconds.
absl::StatusOr<int64_t> ParseAge(const std::string& text);

// Those of RANKMEM_THRESHOLDS, and then `settings`.
absl::StatusOr<v1::Thresholds> ThresholdsFrom(const std::vector<std::string>& settings);

// How much a peak may grow: a share of it, or a number of bytes.
class Threshold {
 public:
  // Reads `5%`, or a size.
  static absl::StatusOr<Threshold> Parse(const std::string& text);

  bool IsExceeded(uint64_t before_bytes, uint64_t after_bytes) const;

 private:
  Threshold(double amount, bool is_percent) : amount_(amount), is_percent_(is_percent) {}

  double amount_;
  bool is_percent_;
};

}  // namespace rankmem::cli
