// Converts the detail of a step to compressed bytes and back, for any back end of the history. The
// formats are in rankmem/store/v1/store.proto. The functions are thread-safe.
//
// Decoding gives a DataLossError for damaged bytes, which includes a site that is not below
// `site_count`.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "aggregator/history/encoded.h"
#include "aggregator/model/analysed_step.h"

namespace rankmem::history {

// Compresses a message with zstd, and adds a checksum.
std::string Compress(std::string_view serialized_message);
bool Decompress(std::string_view packed, google::protobuf::MessageLite& message);

std::string EncodeParts(const std::vector<PeakPart>& parts);
absl::StatusOr<std::vector<PeakPart>> DecodeParts(std::string_view bytes, SiteId site_count);

// Keeps the times, the events, and each allocation's size, device, sites, category and use. A chunk
// with groups also keeps what Ungroup needs.
std::string EncodeChunk(const Chunk& chunk);
absl::StatusOr<Chunk> DecodeChunk(std::string_view bytes, SiteId site_count);

// Applies the `member_changes` of an EncodedChunk.
absl::Status ApplyMemberChanges(std::string_view bytes, Members& members);

EncodedStep EncodeStep(int64_t attempt, uint32_t rank, const AnalysedStep& step);

// Gives a chunk of the source step the times of a step that shares it.
absl::Status Retime(const SharedTimes& times, Chunk& chunk);

}  // namespace rankmem::history
