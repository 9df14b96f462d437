#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>

#include "service/cli/commands.h"

namespace rankmem::cli {

// What `rankmem run` says at its end. It looks only at the attempts that have a rank with this
// `command_id`, since other jobs may write to the same data directory, even under the same name.
// It is about the last attempt of the run `name` or, if the program has named its runs itself,
// about the last of all. Returns nothing if no rank of the command is stored.
absl::StatusOr<std::optional<std::string>> Summarize(const Source& source,
                                                     const std::string& command_id,
                                                     const std::string& name);

}  // namespace rankmem::cli
