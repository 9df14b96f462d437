// MergedTimeline adds up the memory of several ranks, instant by instant, within a window of time.
// That gives the peak of a whole job or host, which is seldom the sum of its ranks' peaks.
//
// GetTimeline makes one for each request, and uses it on the request's thread.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "aggregator/model/chunk.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem {

// A Window is an interval on the aggregator's clock, including both of its ends.
struct Window {
  int64_t start_ns = 0;
  int64_t end_ns = 0;
};

class MergedTimeline {
 public:
  MergedTimeline(Window window, DeviceRange devices) : window_(window), devices_(devices) {}

  // Precondition: `chunks` are consecutive and categorized. The rank is taken to hold nothing
  // before the first chunk, and to keep what is live after the last.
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
    bool settles = true;  // false if more changes of the same update follow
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
