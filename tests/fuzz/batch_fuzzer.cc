// Takes any bytes as a rank's message, through every stage that looks into its batches.

#include <cstdlib>

#include "aggregator/analysis/rank_analyzer.h"
#include "aggregator/history/codec.h"
#include "aggregator/history/state_codec.h"
#include "aggregator/query/merged_timeline.h"
#include "proto/wire/parse_batch.h"

namespace rankmem {
namespace {

void Require(bool condition) {
  if (!condition) std::abort();
}

void Check(const AnalysedStep& step, SiteId site_count) {
  for (const auto& [device, summary] : step.latest) {
    const v1::Step& figures = summary.step;
    Require(Breakdown(figures.at_peak()).total() == figures.peak_bytes());
    Require(figures.start_time_ns() <= figures.peak_time_ns() &&
            figures.peak_time_ns() <= figures.end_time_ns());
  }
  const auto* detail = std::get_if<OwnDetail>(&step.detail);
  if (!detail) return;
  const absl::StatusOr<Chunk> stored =
      history::DecodeChunk(history::EncodeChunk(detail->chunk), site_count);
  Require(stored.ok());
  MergedTimeline timeline({stored->start_ns, stored->end_ns}, {});
  timeline.AddRank(0, "", {*stored}, 0);
  v1::GetTimelineResponse response;
  timeline.Write(3, response);
}

void Follow(const store::v1::UnparsedRequest& request) {
  RunTables tables;
  RankAnalyzer analyzer(tables, {}, {});
  ConnectionContext connection;
  const auto check = [&](const AnalysedStep& step) {
    Check(step, tables.sites().size());
    return absl::OkStatus();
  };
  for (const std::string& bytes : request.batches()) {
    v1::Batch batch;
    if (!wire::ParseBatch(bytes, batch)) return;
    if (!analyzer.Apply(batch, connection, 0, check).ok()) return;
  }
  Require(analyzer.Preview(0, check).ok());
  Require(history::DecodeState(history::EncodeState(analyzer.Save()), tables.sites().size())
              .has_value());
}

}  // namespace
}  // namespace rankmem

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  rankmem::store::v1::UnparsedRequest request;
  if (request.ParseFromArray(data, static_cast<int>(size))) rankmem::Follow(request);
  return 0;
}
