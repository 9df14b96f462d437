// Takes any bytes as a rank's message, through every stage that looks into its batches.

#include <cstdlib>

#include "aggregator/categorize/categorizer.h"
#include "aggregator/categorize/summarize.h"
#include "aggregator/merge/timeline.h"
#include "aggregator/replay/repeats.h"
#include "aggregator/store/codec.h"
#include "aggregator/store/state_codec.h"

namespace rankmem {
namespace {

void Require(bool condition) {
  if (!condition) std::abort();
}

void Follow(const v1::IngestRequest& request) {
  SiteTable sites;
  SiteTraitsTable traits(sites);
  Replay replay(RankSites(sites, {}));
  Categorizer categorizer;
  const auto analyse = [&](Segment& segment) {
    traits.Update();
    categorizer.Categorize(traits, segment);
    for (const auto& [device, summary] : Summarize(segment, traits, {}, 0)) {
      Require(Breakdown(summary.step.at_peak()).total() == summary.step.peak_bytes());
    }
    const absl::StatusOr<Segment> stored =
        store::DecodeSegment(store::EncodeSegment(segment), sites.size());
    Require(stored.ok());
    MergedTimeline timeline({segment.start_ns, segment.end_ns}, {});
    timeline.AddRank(0, "", {*stored}, 0);
    v1::GetTimelineResponse response;
    timeline.Write(3, response);
    return absl::OkStatus();
  };
  const auto check_times = [](const RepeatedStep& step) {
    Require(step.start_ns <= step.TimeAfter(1) && step.TimeAfter(1) <= step.skipped.end_ns());
    return absl::OkStatus();
  };
  Repeats repeats(replay);
  std::shared_ptr<const wire::Pattern> pattern;
  for (const v1::Batch& batch : request.batches()) {
    if (const std::string& bytes = batch.repetition().pattern(); !bytes.empty())
      pattern = wire::Pattern::Check(bytes).value_or(nullptr);
    if (!repeats.Apply(batch, pattern, analyse, check_times).ok()) return;
  }
  if (!repeats.Flush().ok()) return;
  Require(store::DecodeState(store::EncodeState({replay.Save(), categorizer.lessons(), {}, 0}),
                             sites.size())
              .has_value());
}

}  // namespace
}  // namespace rankmem

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  rankmem::v1::IngestRequest request;
  if (request.ParseFromArray(data, static_cast<int>(size))) rankmem::Follow(request);
  return 0;
}
