// Converts a rank's saved state to bytes and back, for any back end of the history. The format is
// StreamState in rankmem/store/v1/store.proto. The functions are thread-safe.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "aggregator/model/rank_state.h"

namespace rankmem::history {

std::string EncodeState(const RankState& state);
// Returns nothing if the bytes are damaged.
std::optional<RankState> DecodeState(std::string_view bytes, SiteId site_count);

}  // namespace rankmem::history
