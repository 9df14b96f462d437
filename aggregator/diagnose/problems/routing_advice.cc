#include "aggregator/diagnose/problems/routing_advice.h"

#include "aggregator/query/routing.h"

namespace rankmem::diagnose {

bool AdviseOnRouting(Evidence& evidence, const TimeSeries& series, const TimeSeries& usual,
                     uint64_t usual_step, v1::Finding& finding) {
  if (!HasExperts(evidence.PlacementOf(series.rank))) return false;
  const std::vector<Chunk> more = evidence.Chunks(series.rank, finding.step());
  const std::vector<Chunk> less = evidence.Chunks(usual.rank, usual_step);
  const query::Routing routing = query::JudgeRouting({more, series.device}, {less, usual.device},
                                                     finding.bytes(), evidence.sites());
  if (routing == query::Routing::kIsNotTheCause) return false;
  if (routing == query::Routing::kIsTheCause) {
    finding.set_cause("routing");
    finding.set_advice(
        "The difference comes from routing: the rank's experts get more than their share of the "
        "tokens. Add a load-balancing loss or raise its weight, limit each expert's capacity, or "
        "put the busiest experts on different ranks.");
  } else {
    finding.clear_cause();
    finding.set_advice(
        "Log the number of tokens on each rank before and after routing. The rank works on more "
        "tokens, and the evidence does not show whether they are its own or are sent to its "
        "experts.");
  }
  return true;
}

}  // namespace rankmem::diagnose
