// An edit shifts the lines below it, and CI checks each version out into another folder. These
// functions find which source line of one run's peak is which line of another's, without the source
// files. They keep no state, so any thread may call them.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "aggregator/model/step_summary.h"

namespace rankmem::query {

// A PeakLine is one line's part of a peak, with the features that it keeps when it moves.
struct PeakLine {
  std::string function;
  uint64_t bytes = 0;
  std::set<uint32_t> columns;     // at which its calls end
  std::set<std::string> origins;  // each an operator with its module and category
};

using PeakLines = std::map<uint32_t, PeakLine>;  // by number
using LinesByFile = std::map<std::string, PeakLines>;

LinesByFile LinesOf(const std::vector<PeakPart>& parts, const SiteTable& sites);

// A LinePair is one line in two runs. A line that only one run has is given the same number in the
// other, with no bytes.
struct LinePair {
  std::string file;  // as the second run names it, if that run has the file
  uint32_t line = 0;
  uint32_t other_line = 0;
  uint64_t bytes = 0;
  uint64_t other_bytes = 0;
};

// Each line of either run is in exactly one pair.
std::vector<LinePair> PairLines(const LinesByFile& before, const LinesByFile& after);

}  // namespace rankmem::query
