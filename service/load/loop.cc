#include "service/load/loop.h"

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cstdlib>
#include <ranges>

namespace rankmem::load {
namespace {

using Steps = std::span<const RecordedStep>;
using SitesById = absl::btree_map<uint64_t, uint32_t>;

bool IsFree(const wire::Event& event) {
  return event.kind == v1::EVENT_KIND_FREE || event.kind == v1::EVENT_KIND_FREE_IN_CALL ||
         event.kind == v1::EVENT_KIND_FREE_BY_COLLECTOR;
}

bool IsNew(const wire::Event& event) { return wire::kLayouts[event.kind].new_allocation; }

bool IsFromTracing(const wire::Event& event) {
  return event.kind == v1::EVENT_KIND_BEGIN_OPERATOR || event.kind == v1::EVENT_KIND_END_OPERATOR ||
         event.kind == v1::EVENT_KIND_READ || event.kind == v1::EVENT_KIND_WRITE ||
         event.kind == v1::EVENT_KIND_EXTEND_GRAPH;
}

Steps LongestUntracedSeries(Steps steps) {
  Steps longest;
  size_t first = 0;
  for (size_t index = 0; index < steps.size(); ++index) {
    const RecordedStep& step = steps[index];
    if (!step.finished() || step.resync || std::ranges::any_of(step.events, IsFromTracing)) {
      first = index + 1;
    } else if (index + 1 - first >= longest.size()) {
      longest = steps.subspan(first, index + 1 - first);
    }
  }
  return longest;
}

// Of equally steady parts, this returns the longest, and of those the latest.
Steps SteadiestPart(Steps steps) {
  constexpr size_t kMaxSteps = 1000;  // The search takes the square of this.
  steps = steps.last(std::min(steps.size(), kMaxSteps));
  std::vector<int64_t> live = {0};
  for (const RecordedStep& step : steps) {
    live.push_back(live.back() + std::ranges::count_if(step.events, IsNew) -
                   std::ranges::count_if(step.events, IsFree));
  }
  Steps best;
  uint64_t best_change = 0;
  for (size_t length = 1; length <= steps.size(); ++length) {
    for (size_t first = 0; first + length <= steps.size(); ++first) {
      const uint64_t change = std::abs(live[first + length] - live[first]);
      if (change * best.size() > best_change * length) continue;
      best = steps.subspan(first, length);
      best_change = change;
    }
  }
  return best;
}

// The allocations that cross the two ends of a loop.
struct Crossing {
  SitesById inherited;  // older than the loop, and freed within it
  SitesById left;       // made within the loop, and live at its end
};

// The loop is the last `length` of `steps`.
Crossing FindCrossing(Steps steps, size_t length) {
  const uint64_t first_allocation = steps.last(length).front().first_allocation;
  Crossing crossing;
  absl::flat_hash_map<uint64_t, uint32_t> live;
  for (size_t index = 0; index < steps.size(); ++index) {
    if (steps[index].resync) live.clear();
    for (const wire::Event& event : steps[index].events) {
      if (IsNew(event) || event.kind == v1::EVENT_KIND_RESTORE) live[event.allocation] = event.site;
      if (!IsFree(event)) continue;
      if (index + length >= steps.size() && event.allocation < first_allocation)
        crossing.inherited[event.allocation] = live[event.allocation];
      live.erase(event.allocation);
    }
  }
  for (const auto& [id, site] : live) {
    if (id >= first_allocation) crossing.left[id] = site;
  }
  return crossing;
}

// Chooses for each inherited allocation one that is left, which takes its place in the next round.
// Where it can, it chooses one of the same site. `crossing` keeps those that have no partner.
absl::flat_hash_map<uint64_t, uint64_t> ChooseSuccessors(Crossing& crossing) {
  absl::flat_hash_map<uint64_t, uint64_t> successors;
  for (const bool by_site : {true, false}) {
    absl::flat_hash_map<uint32_t, std::vector<uint64_t>> candidates;
    for (const auto& [id, site] : crossing.left) candidates[by_site ? site : 0].push_back(id);
    for (const auto& [id, site] : crossing.inherited | std::views::reverse) {
      std::vector<uint64_t>& ids = candidates[by_site ? site : 0];
      if (ids.empty() || !successors.try_emplace(id, ids.back()).second) continue;
      crossing.left.erase(ids.back());
      ids.pop_back();
    }
  }
  return successors;
}

// Returns the second round of the loop that is the last `length` of `steps`. A batch names an
// allocation by its distance from the newest one, so all later rounds are encoded like this one.
Loop SecondRound(Steps steps, size_t length, bool may_leak) {
  Crossing crossing = FindCrossing(steps, length);
  const auto successors = ChooseSuccessors(crossing);
  const uint64_t first_allocation = steps.last(length).front().first_allocation;
  const uint64_t shift = steps.back().next_allocation - first_allocation;

  Loop loop{.steps = {}, .leaks = may_leak && !crossing.left.empty()};
  for (const RecordedStep& recorded : steps.last(length)) {
    RecordedStep step{.number = recorded.number + length,
                      .first_allocation = recorded.first_allocation + shift,
                      .next_allocation = recorded.next_allocation + shift,
                      .start_ns = recorded.start_ns,
                      .readings = recorded.readings};
    if (loop.steps.empty() && !may_leak) {
      for (const auto& [id, site] : crossing.left)
        step.events.push_back(
            {.kind = v1::EVENT_KIND_FREE, .time_ns = step.start_ns, .allocation = id});
    }
    for (wire::Event event : recorded.events) {
      if (IsFromTracing(event) || event.kind == v1::EVENT_KIND_RESTORE) continue;
      if (!wire::kLayouts[event.kind].allocation || event.allocation >= first_allocation) {
        event.allocation += shift;
      } else if (const auto found = successors.find(event.allocation); found != successors.end()) {
        event.allocation = found->second;
      } else {
        continue;  // The first round has freed this allocation, or has given it its role.
      }
      step.events.push_back(event);
    }
    loop.steps.push_back(std::move(step));
  }
  return loop;
}

}  // namespace

Loop CloseLoop(std::vector<RecordedStep>& recorded) {
  if (const Steps untraced = LongestUntracedSeries(recorded); !untraced.empty()) {
    const Steps part = SteadiestPart(untraced);
    recorded.resize(&part.back() + 1 - recorded.data());
    return SecondRound(recorded, part.size(), /*may_leak=*/true);
  }
  if (std::ranges::none_of(recorded, &RecordedStep::finished)) {
    RecordedStep& last = recorded.back();
    last.events.push_back({.kind = v1::EVENT_KIND_END_STEP, .time_ns = last.end_ns()});
  }
  while (!recorded.back().finished()) recorded.pop_back();
  return SecondRound(recorded, 1, /*may_leak=*/false);
}

}  // namespace rankmem::load
