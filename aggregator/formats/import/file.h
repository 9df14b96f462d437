#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <string>

#include "aggregator/formats/import/capture.h"

namespace rankmem::import {

inline constexpr uint64_t kMaxFileBytes = 4'000'000'000;  // after decompression
inline constexpr int kMaxNesting = 64;

// A file's content, decompressed if it is gzipped. Errors do not repeat the path.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, const Progress& progress,
                                     uint64_t max_bytes = kMaxFileBytes);

// Makes `text` fit for simdjson, after checking that it is whole and not too deep. That parser
// skips what it is not asked for, and would notice neither.
absl::Status PrepareJson(std::string& text);

}  // namespace rankmem::import
