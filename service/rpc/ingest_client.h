// The calls of IngestService that commands make.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <span>
#include <string>

#include "client/transport/channel.h"
#include "rankmem/v1/ingest.pb.h"

namespace rankmem::rpc {

// Sends a stream that is over, and returns when all of it is stored. It does not tell the time, so
// the stream's times count with the Hello's offset alone. It calls `progress` several times a
// second, however slow the aggregator is, and gives up with a CancelledError if that returns false.
absl::Status Upload(const transport::Target& target, const v1::Hello& hello,
                    std::span<const v1::Batch> batches,
                    absl::FunctionRef<bool(double done)> progress);

// Opens a stream and sends nothing, to see whether a rank would be let in.
absl::Status CheckAccess(const transport::Target& target,
                         std::chrono::seconds patience = std::chrono::seconds(10));

absl::StatusOr<v1::DeleteRunResponse> DeleteRun(const transport::Target& target,
                                                const std::string& run);

}  // namespace rankmem::rpc
