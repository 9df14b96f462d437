// Where a relay puts what it cannot send.
#pragma once

#include <memory>
#include <string>

#include "client/relay/send_queue.h"

namespace rankmem::relay {

// In RANKMEM_SPOOL_DIR, else the temporary folder; of RANKMEM_SPOOL_MIB at most, by default 1,024.
std::unique_ptr<Spool> MakeSpool();

// Writes what `queue` still holds as a recording below RANKMEM_SPOOL_DIR, else the user's cache.
// Returns the sentence that says how to import it, or why it is lost.
std::string KeepUnsent(SendQueue& queue, const v1::Hello& hello);

}  // namespace rankmem::relay
