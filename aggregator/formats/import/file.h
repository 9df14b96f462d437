// These functions read a file that is to be imported, and check it against the limits on size and
// nesting before any parser sees it. They keep no state, so any thread may call them.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <string>

#include "aggregator/formats/import/parsed_file.h"

namespace rankmem::import {

inline constexpr uint64_t kMaxFileBytes = 4'000'000'000;  // after decompression
inline constexpr int kMaxNesting = 64;
inline constexpr const char* kTooDeep = "the file's data nests deeper than the limit of 64 levels";
static_assert(kMaxNesting == 64, "kTooDeep states the limit");

// Returns a file's content, decompressed if it is gzipped. Errors do not include the path.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, const Progress& progress,
                                     uint64_t max_bytes = kMaxFileBytes);

// Pads `text` for simdjson, after checking that the JSON is complete and not nested too deeply.
// simdjson skips what it is not asked for, and would notice neither fault.
absl::Status PrepareJson(std::string& text);

}  // namespace rankmem::import
