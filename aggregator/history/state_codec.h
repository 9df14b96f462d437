// Converts a rank's saved state and journal to bytes and back, for any back end of the history. The
// format is StreamState in rankmem/store/v1/store.proto. The functions are thread-safe.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>

#include "aggregator/history/encoded.h"
#include "aggregator/model/rank_state.h"

namespace rankmem::history {

std::string EncodeState(const RankState& state);
// Returns nothing if the bytes are damaged.
std::optional<RankState> DecodeState(std::string_view bytes, SiteId site_count);

EncodedEntry EncodeEntry(const v1::Batch& batch, const store::v1::SkippedSteps& skipped);
// Gives a DataLossError if the state or an entry is damaged.
absl::StatusOr<SavedStream> DecodeStream(const EncodedStream& stream, SiteId site_count);

}  // namespace rankmem::history
