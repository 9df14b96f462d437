#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "aggregator/model/rank_state.h"

namespace rankmem::store {

// See StreamState in rankmem/store/v1/store.proto. Decoding gives nothing for damaged bytes.
std::string EncodeState(const RankState& state);
std::optional<RankState> DecodeState(std::string_view bytes, SiteId site_count);

}  // namespace rankmem::store
