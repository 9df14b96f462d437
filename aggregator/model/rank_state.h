// All that the aggregator holds in memory for one rank, as plain data that the store can keep.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <vector>

#include "aggregator/model/segment.h"
#include "aggregator/model/step_summary.h"

namespace rankmem {

// The store holds these numbers.
enum class Footing : uint8_t {
  kNone,       // no checkpoint has come
  kFollowing,  // every event since the last checkpoint has
  kLost,       // some have not, so the open segment is all that is known until the next
};

// A rank's texts, and its sites as the run numbers them.
struct Definitions {
  std::vector<std::string> texts{""};
  std::vector<SiteId> sites{0};
};

struct ReplayState {
  Footing footing = Footing::kNone;
  Segment open;
  uint64_t next_allocation = 0;
  uint16_t thread = 0;
  Definitions definitions;
};

// What traced steps have taught of a site.
struct Lesson {
  Category category = Category::kUnknown;
  SiteId op = 0;
};
using Lessons = absl::flat_hash_map<SiteId, Lesson>;

struct RankState {
  ReplayState replay;
  Lessons lessons;
  // The closed segments of the step in progress.
  StepSummary step;
  uint32_t segments = 0;
  std::string pattern{};  // see wire::Pattern
};

}  // namespace rankmem
