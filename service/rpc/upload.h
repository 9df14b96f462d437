#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <span>
#include <string>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::rpc {

// Sends a finished stream to the aggregator at `address`, and returns when all of it is stored. It
// does not tell the time, so the stream's times count with the Hello's offset alone.
absl::Status Upload(const std::string& address, const v1::Hello& hello,
                    std::span<const v1::Batch> batches,
                    absl::FunctionRef<void(double done)> progress);

}  // namespace rankmem::rpc
