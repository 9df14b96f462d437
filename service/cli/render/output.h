// These functions write a command's answer to standard output, as text or as JSON. They keep no
// state, and commands call them from the main thread.
#pragma once

#include <absl/status/statusor.h>
#include <google/protobuf/message.h>

#include <string>

namespace rankmem::cli {

// Uses the field names of the .proto files, and includes the fields that have their default value.
absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message, bool indented);

// These fail unless standard output takes every byte.
absl::Status Print(const std::string& text);
absl::Status PrintJson(const google::protobuf::Message& message);

}  // namespace rankmem::cli
