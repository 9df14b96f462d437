// These functions decide where a relay keeps what it cannot send: in a spool while its rank runs,
// and in a recording once the rank has ended. The Uplink calls them from the relay's main thread.
// They keep no state.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "client/relay/send_queue.h"

namespace rankmem::relay {

// Returns a spool in RANKMEM_SPOOL_DIR, or else in the temporary folder. Its limit is
// RANKMEM_SPOOL_MIB, by default 1,024.
std::unique_ptr<Spool> MakeSpool();

// Writes what `queue` still holds as a recording below RANKMEM_SPOOL_DIR, else the user's cache.
// Returns the file's absolute path.
absl::StatusOr<std::filesystem::path> WriteUnsent(SendQueue& queue, const v1::Hello& hello);

// Returns a line that tells the user of the data that `ranks`, such as `rank 0`, could not send. It
// ends with the command that imports the data from `paths`.
std::string HowToImport(const std::string& ranks, const std::vector<std::filesystem::path>& paths,
                        const std::string& run);

}  // namespace rankmem::relay
