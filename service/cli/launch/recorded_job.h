// These functions are what `rankmem run` and `rankmem plan` both do to record a user's command:
// they name its run, switch recording on, and wait for its relays. They keep no state, and run on
// the main thread.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "client/relay/handover.h"

namespace rankmem::cli {

// Returns the name of the command's script, or else of its program, without folder and extension.
std::string ScriptName(const std::vector<std::string>& command);
// Returns `name` with the present date and time appended.
std::string WithStartTime(const std::string& name);
// Returns `name` as it is stored, or an error if it is too long.
absl::StatusOr<std::string> CheckedRunName(const std::string& name);

// Returns the variables that make every Python of the job record, once it imports torch.
absl::StatusOr<std::map<std::string, std::string>> RecordingVariables();

// Call this when the command has ended. Returns the recordings of what the job's relays could not
// send.
std::vector<std::filesystem::path> WaitForRelays(relay::HandoverFile& handover,
                                                 absl::FunctionRef<void()> while_waiting);

}  // namespace rankmem::cli
