#include "aggregator/diagnose/failures/failed_step.h"

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <deque>
#include <span>
#include <utility>

#include "aggregator/model/parts.h"
#include "aggregator/query/layouts.h"

namespace rankmem::diagnose {
namespace {

constexpr uint64_t kMaxEarlierSteps = 8;
constexpr size_t kMaxEarlierRows = 1'000'000;

struct EventInStep {
  size_t chunk = 0;
  size_t event = 0;
};

// An event does not say on which device it failed, so it is recognised by its line.
std::optional<EventInStep> FindFailEvent(const std::vector<Chunk>& chunks, const SiteTable& sites,
                                         const v1::FailedAllocation& failure) {
  for (size_t chunk = chunks.size(); chunk-- > 0;) {
    const std::vector<Event>& events = chunks[chunk].events;
    for (size_t event = events.size(); event-- > 0;) {
      if (events[event].kind != v1::EVENT_KIND_FAIL) continue;
      const Frame frame = Locate(sites, events[event].subject).frame;
      if (frame.line == failure.line() && frame.file == failure.file()) return {{chunk, event}};
    }
  }
  return std::nullopt;
}

// TraceBuilder joins consecutive chunks into a Trace.
class TraceBuilder {
 public:
  explicit TraceBuilder(Device device) : device_(device) {}

  void Add(const Chunk& chunk, size_t events, bool begins_step) {
    std::vector<uint32_t> blocks = CarryInto(chunk);
    if (begins_step || trace_.step_starts.empty()) BeginStep();
    blocks.resize(chunk.allocations.size());
    for (const Event& event : std::span(chunk.events).first(events)) {
      if (!event.adds() && !event.frees()) continue;
      const Allocation& allocation = chunk.allocations[event.subject];
      if (allocation.device != device_) continue;
      if (event.frees()) {
        trace_.blocks[blocks[event.subject]].live = false;
        trace_.changes.push_back({blocks[event.subject], false});
        continue;
      }
      blocks[event.subject] = AddBlock(allocation);
    }
  }

  Trace Take() { return std::move(trace_); }

 private:
  void BeginStep() { trace_.step_starts.push_back(trace_.changes.size()); }

  uint32_t AddBlock(const Allocation& allocation) {
    const auto block = static_cast<uint32_t>(trace_.blocks.size());
    trace_.blocks.push_back({allocation.bytes, allocation.site, allocation.category});
    trace_.changes.push_back({block, true});
    return block;
  }

  // Returns the block of each carried allocation. If those are not what the last chunk has left, as
  // after lost events, the trace begins afresh.
  std::vector<uint32_t> CarryInto(const Chunk& chunk) {
    std::vector<uint32_t> left;
    for (uint32_t block = 0; block < trace_.blocks.size(); ++block) {
      if (trace_.blocks[block].live) left.push_back(block);
    }
    std::vector<uint32_t> carried;
    for (uint32_t index = 0; index < chunk.carried; ++index) {
      if (chunk.allocations[index].device == device_) carried.push_back(index);
    }
    const bool continues = std::ranges::equal(left, carried, [&](uint32_t block, uint32_t index) {
      return trace_.blocks[block].bytes == chunk.allocations[index].bytes;
    });
    if (!continues) trace_ = {};
    std::vector<uint32_t> blocks(chunk.carried);
    for (size_t row = 0; row < carried.size(); ++row)
      blocks[carried[row]] = continues ? left[row] : AddBlock(chunk.allocations[carried[row]]);
    return blocks;
  }

  Device device_;
  Trace trace_;
};

// Returns the changes that begin a step, if each step ends with allocations that are `last`.
std::vector<size_t> StartsAfter(const Trace& trace, absl::FunctionRef<bool(SiteId)> last) {
  std::vector<size_t> starts = {trace.step_starts.front()};
  bool has_ended = false;
  for (size_t index = starts[0]; index < trace.changes.size(); ++index) {
    if (!trace.changes[index].adds) continue;
    if (last(trace.blocks[trace.changes[index].block].site)) {
      has_ended = true;
    } else if (std::exchange(has_ended, false)) {
      starts.push_back(index);
    }
  }
  return starts;
}

// On one of autograd's threads, a Python stack begins with the function that backward has called.
bool IsOnPythonThread(const SiteTable& sites, SiteId site) {
  while (sites[site].parent != 0) site = sites[site].parent;
  const std::string_view outermost = sites[site].name;
  return outermost == "<module>" || outermost == "_run_module_as_main" || outermost == "_bootstrap";
}

// In a file without steps, one begins after each run of the optimizer. Some optimizers allocate
// nothing after their first step, and then each forward pass is taken for a step.
void InferSteps(const SiteTraitsTable& traits, Trace& trace) {
  std::vector<size_t> starts =
      StartsAfter(trace, [&](SiteId site) { return traits[site].in_optimizer; });
  trace.steps_may_be_passes = starts.size() < 3;
  if (trace.steps_may_be_passes) {
    starts = StartsAfter(trace, [&](SiteId site) {
      return !traits[site].in_forward() || !IsOnPythonThread(traits.sites(), site);
    });
  }
  trace.step_starts = std::move(starts);
}

Trace ReadTrace(Evidence& evidence, const FailedStep& failed, const std::vector<Chunk>& own,
                EventInStep end) {
  std::deque<std::vector<Chunk>> earlier;
  size_t rows = 0;
  for (uint64_t step = failed.failure.step();
       step > 0 && earlier.size() < kMaxEarlierSteps && rows < kMaxEarlierRows; --step) {
    std::vector<Chunk> chunks = evidence.Chunks(failed.rank.rank(), step - 1);
    if (chunks.empty()) break;
    for (const Chunk& chunk : chunks) rows += chunk.events.size() + chunk.carried;
    earlier.push_front(std::move(chunks));
  }
  TraceBuilder builder(failed.device);
  for (const std::vector<Chunk>& chunks : earlier) {
    for (const Chunk& chunk : chunks)
      builder.Add(chunk, chunk.events.size(), &chunk == chunks.data());
  }
  for (size_t index = 0; index <= end.chunk; ++index)
    builder.Add(own[index], index == end.chunk ? end.event : own[index].events.size(), index == 0);
  Trace trace = builder.Take();
  trace.steps_are_inferred = std::ranges::count(failed.rank.provenance().not_known(), "steps") > 0;
  if (trace.steps_are_inferred) InferSteps(evidence.traits(), trace);
  return trace;
}

}  // namespace

std::vector<v1::Site> SplittingSites(const Chunk& chunk, const PlacedLayout& layout,
                                     const SiteTable& sites) {
  std::vector<v1::Site> all = query::SitesOfBlocks(chunk, layout, sites);
  std::erase_if(all, [](const v1::Site& site) { return !site.has_split_free_bytes(); });
  return all;
}

FailedStep ReadFailedStep(Evidence& evidence, const v1::Rank& rank,
                          const v1::FailedAllocation& failure) {
  FailedStep failed{rank, failure, ParseDevices(failure.device()).value_or(DeviceRange{}).first};
  const std::vector<Chunk> chunks = evidence.Chunks(rank.rank(), failure.step());
  const std::optional<EventInStep> end = FindFailEvent(chunks, evidence.sites(), failure);
  if (!end) {
    failed.held = evidence.PeakParts(rank.rank(), failed.device, failure.step());
    return failed;
  }
  const Chunk& chunk = chunks[end->chunk];
  failed.held = PartsAfter(chunk, end->event, failed.device);
  failed.request = chunk.events[end->event].subject;
  if (failed.device == kCpu) return failed;
  failed.trace = ReadTrace(evidence, failed, chunks, *end);
  if (std::optional<PlacedLayout> layout = PlaceBlocks(chunk, failed.device);
      layout && layout->reason == v1::LAYOUT_REASON_FAILURE) {
    failed.splitting_sites = SplittingSites(chunk, *layout, evidence.sites());
    failed.layout = std::move(layout);
  }
  return failed;
}

}  // namespace rankmem::diagnose
