#include "aggregator/diagnose/loop_trace.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <map>
#include <utility>

namespace rankmem::diagnose {
namespace {

// No event says that a model has returned, and a loop may allocate nothing between two calls. So a
// call is taken to end with the site that was most often the last before the program did something
// else.
absl::flat_hash_set<SiteId> LastSitesOfCalls(std::span<const Chunk> step,
                                             const SiteTraitsTable& traits) {
  std::map<SiteId, std::map<SiteId, uint64_t>> by_call;
  absl::flat_hash_map<uint16_t, SiteId> latest_by_thread;
  const auto end_call_at = [&](SiteId site) { ++by_call[traits[site].model_call][site]; };
  for (const Chunk& chunk : step) {
    for (const Event& event : chunk.events) {
      if (!event.adds() || chunk.allocations[event.subject].freed_in_call) continue;
      const SiteId site = chunk.allocations[event.subject].site;
      const SiteId before = std::exchange(latest_by_thread[event.thread], site);
      if (traits[before].model_call != traits[site].model_call) end_call_at(before);
    }
  }
  for (const auto& [thread, site] : latest_by_thread) end_call_at(site);
  absl::flat_hash_set<SiteId> sites;
  for (const auto& [call, counts] : by_call) {
    const SiteId site =
        std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
    if (call != 0 && !traits[site].in_backward) sites.insert(site);
  }
  return sites;
}

class LoopTracer {
 public:
  LoopTracer(std::span<const Chunk> step, Device device, const SiteTraitsTable& traits)
      : device_(device), traits_(traits), last_sites_(LastSitesOfCalls(step, traits)) {
    if (step.empty()) return;
    for (const Allocation& allocation : std::span(step[0].allocations).first(step[0].carried))
      Note(allocation, 1);
    for (const Chunk& chunk : step) Follow(chunk);
  }

  LoopTrace Take() { return std::move(trace_); }

 private:
  void Follow(const Chunk& chunk) {
    trace_.traced |= chunk.traced;
    std::vector<uint32_t> calls_at_birth(chunk.allocations.size(), calls_);
    SiteId op = 0;
    for (const Event& event : chunk.events) {
      if (event.kind == v1::EVENT_KIND_BEGIN_OPERATOR) op = event.subject;
      if (event.is_about_site()) continue;
      const Allocation& allocation = chunk.allocations[event.subject];
      if (event.frees()) Note(allocation, -1);
      if (event.uses()) NoteUse(traits_[op], allocation, calls_ - calls_at_birth[event.subject]);
      if (!event.adds()) continue;
      calls_at_birth[event.subject] = calls_;
      const bool in_backward = traits_[allocation.site].in_backward;
      if (!std::exchange(in_backward_, in_backward) && in_backward)
        trace_.backward_starts.push_back(trace_.changes.size());
      Note(allocation, 1);
      if (!allocation.freed_in_call && last_sites_.contains(allocation.site)) ++calls_;
    }
  }

  void Note(const Allocation& allocation, int64_t sign) {
    if (allocation.device != device_) return;
    trace_.changes.push_back(
        {allocation.site, calls_, sign * static_cast<int64_t>(allocation.bytes)});
  }

  void NoteUse(const SiteTraits& op, const Allocation& allocation, uint32_t calls_since) {
    if (!op.in_model || calls_since == 0) return;
    uint32_t& most = trace_.read_after_calls[allocation.site];
    most = std::max(most, calls_since);
    if (allocation.category == Category::kActivation) ++trace_.recurrent_reads[op.model_call];
  }

  Device device_;
  const SiteTraitsTable& traits_;
  absl::flat_hash_set<SiteId> last_sites_;
  LoopTrace trace_;
  uint32_t calls_ = 0;
  bool in_backward_ = false;
};

}  // namespace

LoopTrace TraceLoop(std::span<const Chunk> step, Device device, const SiteTraitsTable& traits) {
  return LoopTracer(step, device, traits).Take();
}

}  // namespace rankmem::diagnose
