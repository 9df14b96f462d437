// The store's compressed columns; see rankmem/store/v1/store.proto.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "aggregator/model/segment.h"
#include "aggregator/model/step_summary.h"

namespace rankmem::store {

enum class Content : uint8_t { kRepetitive, kNoisy };

// A message in zstd, with a checksum.
std::string Compress(const google::protobuf::MessageLite& message,
                     Content content = Content::kRepetitive);
bool Decompress(std::string_view packed, google::protobuf::MessageLite& message);

// Decoding fails on damaged bytes, which includes a site that is not below `site_count`.

std::string EncodeParts(const std::vector<PeakPart>& parts);
absl::StatusOr<std::vector<PeakPart>> DecodeParts(std::string_view bytes, SiteId site_count);

// Keeps the times, the events, and each allocation's size, device, sites, category and marks.
std::string EncodeSegment(const Segment& segment);
absl::StatusOr<Segment> DecodeSegment(std::string_view bytes, SiteId site_count);

}  // namespace rankmem::store
