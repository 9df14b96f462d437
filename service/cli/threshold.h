#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

namespace rankmem::cli {

// How much a peak may grow: a share of it, or a number of bytes.
class Threshold {
 public:
  // Reads `5%`, or a size such as `0B`, `512MiB` or `1.5 GB`.
  static absl::StatusOr<Threshold> Parse(const std::string& text);

  bool IsExceeded(uint64_t before_bytes, uint64_t after_bytes) const;

 private:
  Threshold(double amount, bool is_percent) : amount_(amount), is_percent_(is_percent) {}

  double amount_;
  bool is_percent_;
};

}  // namespace rankmem::cli
