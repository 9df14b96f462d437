#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace rankmem::metrics {

// What the aggregator itself takes of its host.
struct OwnUsage {
  uint64_t store_bytes = 0;
  std::optional<uint64_t> disk_free_bytes{};
  double cpu_seconds = 0;
  std::optional<uint64_t> resident_bytes{};
};

OwnUsage ReadOwnUsage(const std::filesystem::path& data_directory);

}  // namespace rankmem::metrics
