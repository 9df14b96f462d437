// StoreUnsent uploads the steps that a job recorded but had not sent when it ended. Each rank has a
// relay, the process that sends its events, and a relay writes what it cannot send to a recording.
//
// `rankmem run` calls these functions from its main thread. They keep no state.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "client/transport/channel.h"
#include "service/cli/launch/local_aggregator.h"

namespace rankmem::cli {

// Returns how long StoreUnsent may take according to RANKMEM_STORE_TIMEOUT, if that is set.
absl::StatusOr<std::optional<absl::Duration>> ChosenStoreTimeout();

// Sends the `recordings` to `target`, with progress on standard error, and removes each once it is
// stored. It gives up if the aggregator does not answer, after `timeout`, or as soon as
// `should_continue`, which it calls several times a second, returns false. Returns a line for each
// run that has recordings left, with the command that imports them to `source`.
std::vector<std::string> StoreUnsent(const std::vector<std::filesystem::path>& recordings,
                                     const absl::StatusOr<transport::Target>& target,
                                     const Source& source, absl::Duration timeout,
                                     absl::FunctionRef<bool()> should_continue);

}  // namespace rankmem::cli
