#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "aggregator/model/chunk.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem {

// A stretch of the aggregator's clock, with both of its ends.
struct Window {
  int64_t start_ns = 0;
  int64_t end_ns = 0;
};

// Adds up ranks' memory, instant by instant, within a window.
class MergedTimeline {
 public:
  MergedTimeline(Window window, DeviceRange devices) : window_(window), devices_(devices) {}

  // `chunks` are consecutive and categorized. The rank holds nothing before the first, and after
  // the last what that left.
  void AddRank(uint32_t rank, const std::string& host, const std::vector<Chunk>& chunks,
               int64_t clock_offset_ns);

  // Fills in the window, `points`, `peak` and `hosts`.
  void Write(size_t max_points, v1::GetTimelineResponse& response);

 private:
  struct Change {
    int64_t time_ns = 0;
    int64_t bytes = 0;
    uint32_t host = 0;
    Category category = Category::kUnknown;
    bool settles = true;  // false while a chunk's opening level is only partly entered
  };

  struct Host {
    std::string name;
    std::vector<uint32_t> ranks;
    Breakdown at_start;
  };

  void Add(const Change& change);
  void AddChunk(const Chunk& chunk, int64_t clock_offset_ns, uint32_t host, Breakdown& level);

  Window window_;
  DeviceRange devices_;
  std::vector<Host> hosts_;
  std::map<std::string, uint32_t> host_indices_;
  std::vector<Change> changes_;
};

}  // namespace rankmem
