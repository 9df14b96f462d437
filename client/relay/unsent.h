// Where a relay puts what it cannot send.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "client/relay/send_queue.h"

namespace rankmem::relay {

// In RANKMEM_SPOOL_DIR, else the temporary folder; of RANKMEM_SPOOL_MIB at most, by default 1,024.
std::unique_ptr<Spool> MakeSpool();

// Writes what `queue` still holds as a recording below RANKMEM_SPOOL_DIR, else the user's cache.
// Returns the file's absolute path.
absl::StatusOr<std::filesystem::path> WriteUnsent(SendQueue& queue, const v1::Hello& hello);

// The line that says what `ranks`, such as `rank 0`, could not send, and ends with the command that
// imports it from `paths`.
std::string HowToImport(const std::string& ranks, const std::vector<std::filesystem::path>& paths,
                        const std::string& run);

}  // namespace rankmem::relay
