// These functions give the command line what it needs of a data directory, which is the folder that
// holds an aggregator's history. They are thread-safe.
#pragma once

#include <filesystem>
#include <string>

#include "service/rpc/query_client.h"

namespace rankmem::app {

// Returns the HOST:PORT of the aggregator that is writing to `directory`, or the empty string.
std::string FindWriter(const std::filesystem::path& directory);

// Returns a client of a query service that runs in this process and reads `directory`. Its answers
// thus come from the same code as those of an aggregator.
rpc::QueryClient QueryClientFor(const std::filesystem::path& directory);

}  // namespace rankmem::app
