// These functions are the client side of IngestService, for commands such as `rankmem import` and
// `rankmem delete`. Each opens a connection of its own, and blocks its caller's thread until the
// aggregator has answered. A rank's live stream is sent by its relay, and not from here.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <span>
#include <string>

#include "client/transport/channel.h"
#include "rankmem/v1/ingest.pb.h"

namespace rankmem::rpc {

// Sends a stream that is over, and returns when all of it is stored. It sends no readings of the
// clock, so the aggregator corrects the stream's times by the Hello's offset alone. It calls
// `progress` several times a second, however slow the aggregator is, and gives up with a
// CancelledError if that returns false.
absl::Status Upload(const transport::Target& target, const v1::Hello& hello,
                    std::span<const v1::Batch> batches,
                    absl::FunctionRef<bool(double done)> progress);

// Opens a stream and sends nothing, to see whether a rank would be let in.
absl::Status CheckAccess(const transport::Target& target,
                         std::chrono::seconds patience = std::chrono::seconds(10));

absl::StatusOr<v1::DeleteRunResponse> DeleteRun(const transport::Target& target,
                                                const std::string& run);

}  // namespace rankmem::rpc
