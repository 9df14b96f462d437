#pragma once

#include <string>
#include <vector>

#include "rankmem/v1/query.pb.h"
#include "service/cli/screen.h"

namespace rankmem::cli {

// What `rankmem top` knows of a run at one moment.
struct TopFrame {
  struct Rank {
    v1::Step latest;
    std::vector<uint64_t> peaks;  // of its recent steps, oldest first
  };

  v1::Run run;
  std::vector<Rank> ranks;  // the fullest first
  v1::DiagnoseResponse diagnosis;
};

// How many ranks there is room for.
size_t RanksThatFit(const v1::DiagnoseResponse& diagnosis, const Canvas& canvas);
// No line is wider than the canvas, and they leave its last row free.
std::vector<std::string> TopView(const TopFrame& frame, const Canvas& canvas);

}  // namespace rankmem::cli
