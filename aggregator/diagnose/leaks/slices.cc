// A slice is a view, which keeps its whole tensor alive. The line to change is then the one that
// takes the slice. It allocates nothing, so only the operators of a traced step show it.

#include <algorithm>
#include <array>

#include "aggregator/analysis/operator_calls.h"
#include "aggregator/diagnose/findings.h"
#include "aggregator/diagnose/leaks/causes.h"

namespace rankmem::diagnose {
namespace {

constexpr auto kSlicingOperators =
    std::to_array<std::string_view>({"aten::select", "aten::slice", "aten::narrow", "aten::split",
                                     "aten::chunk", "aten::unbind", "aten::diagonal"});

}  // namespace

std::vector<v1::Site> LinesThatSlice(const Leak& leak) {
  if (!leak.traced || !HasSmallViews(leak.holder)) return {};
  const SiteTable& sites = leak.traits.sites();
  const SiteId largest = std::ranges::max(leak.parts, {}, &PeakPart::bytes).site;
  // A slice that a backward pass goes through is a part of the loss. Of the others, the last one
  // is the likeliest to be kept.
  SiteId line = 0;
  for (const OperatorCall& call : FindOperatorCalls(*leak.traced, sites)) {
    if (call.reads.empty() || leak.traced->allocations[call.reads[0]].site != largest ||
        std::ranges::count(kSlicingOperators, sites[call.site].name) == 0 ||
        !leak.traits[call.site].in_forward())
      continue;
    if (line == 0 || !leak.graph_sites.IsDifferentiated(CallerOfOperator(sites, call.site)))
      line = call.site;
  }
  if (line == 0) return {};
  return {SiteOfLine(sites, line, 0, "slice")};
}

}  // namespace rankmem::diagnose
