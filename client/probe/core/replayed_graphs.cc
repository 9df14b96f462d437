#include "client/probe/core/replayed_graphs.h"

#include <iterator>
#include <tuple>
#include <utility>

namespace rankmem::probe {
namespace {

const void* After(const void* address, uint64_t bytes) {
  return static_cast<const char*>(address) + bytes;
}

// Within a replay, memory may be used whose address belongs to a live result of another graph. The
// Recorder is given an odd address for it, which no block has.
const void* UniqueAddress(const Block& block) { return After(block.address, 1); }

}  // namespace

void ReplayedGraphs::BeginCapture(GraphId graph, ring::Device device) {
  EndCapture(device);  // one that has failed
  Forget(graph);
  captures_[device] = {.graph = graph};
}

void ReplayedGraphs::EndCapture(ring::Device device) {
  auto ended = captures_.extract(device);
  if (!ended) return;
  OpenCapture& capture = ended.mapped();
  for (const auto& [address, position] : capture.live) RememberRole(capture.events[position]);
  Forget(capture.graph);
  capture.events.shrink_to_fit();
  graphs_[capture.graph] = std::move(capture.events);
}

void ReplayedGraphs::Forget(GraphId graph) {
  if (const auto forgotten = graphs_.extract(graph)) events_ -= forgotten.mapped().size();
}

void ReplayedGraphs::NoteAllocation(const Block& block, const Origin& origin) {
  FreeBorrowedIn(block);
  if (OpenCapture* capture = CaptureWithRoom(block.device)) {
    capture->live[block.address] = capture->events.size();
    capture->events.push_back({.block = block, .site = origin.site, .call = origin.call});
    ++events_;
  }
}

void ReplayedGraphs::NoteFree(const Block& block, CallId call) {
  OpenCapture* capture = CaptureWithRoom(block.device);
  if (!capture) return;
  Event event{.block = block, .call = call, .action = Action::kFree};
  if (const auto own = capture->live.extract(block.address)) {
    Event& allocation = capture->events[own.mapped()];
    allocation.action = Action::kAllocate;
    RememberRole(allocation);
  } else if (const std::optional<Origin> origin = recorder_.OriginOf(block)) {
    event.action = Action::kFreeInput;
    event.site = origin->site;
    if (origin->call != call) event.call = 0;
    RememberRole(event);
  } else {
    return;
  }
  capture->events.push_back(event);
  ++events_;
}

void ReplayedGraphs::Replay(GraphId graph, uint16_t thread) {
  const auto known = graphs_.find(graph);
  if (known == graphs_.end()) return;
  for (Event& event : known->second) {
    if (event.action == Action::kAllocateResult) FreeOldResult(event);
  }
  for (const Event& event : known->second) {
    if (event.action == Action::kFreeInput && !recorder_.IsLive(event.block.address))
      Allocate(event, thread);
  }
  for (const Event& event : known->second) {
    switch (event.action) {
      case Action::kAllocate:
      case Action::kAllocateResult:
        Allocate(event, thread);
        break;
      case Action::kFree:
        recorder_.Free(UniqueAddress(event.block), event.call);
        break;
      case Action::kFreeInput:
        FreeBorrowedIn(event.block, event.call);
        break;
    }
  }
}

void ReplayedGraphs::BeginStep() {
  for (const auto& [address, block] : borrowed_) recorder_.Free(address, /*call=*/0);
  borrowed_.clear();
}

uint64_t ReplayedGraphs::BorrowedBytes(ring::Device device) const {
  uint64_t bytes = 0;
  for (const auto& [address, block] : borrowed_) bytes += block.device == device ? block.bytes : 0;
  return bytes;
}

ReplayedGraphs::OpenCapture* ReplayedGraphs::CaptureWithRoom(ring::Device device) {
  const auto open = captures_.find(device);
  if (open == captures_.end()) return nullptr;
  if (events_ < kMaxEvents) return &open->second;
  overflowed_ = true;
  events_ -= open->second.events.size();
  captures_.erase(open);
  return nullptr;
}

void ReplayedGraphs::RememberRole(Event& event) const {
  std::tie(event.role, event.tensor) = recorder_.RoleOf(event.block.address);
}

void ReplayedGraphs::FreeOldResult(Event& result) {
  const void* address = result.block.address;
  result.held = false;
  const std::optional<Origin> origin = recorder_.OriginOf(result.block);
  if (!origin || origin->site != result.site) return;
  result.held = borrowed_.erase(address) == 0;
  RememberRole(result);
  recorder_.Free(address, /*call=*/0);
}

void ReplayedGraphs::Allocate(const Event& event, uint16_t thread) {
  FreeBorrowedIn(event.block);
  Block block = event.block;
  if (event.action == Action::kAllocate) {
    block.address = UniqueAddress(block);
  } else if (!event.held) {
    // A result's own address lets autograd and the scans give it a role.
    if (recorder_.IsLive(block.address)) block.address = UniqueAddress(block);
    borrowed_[block.address] = event.block;
  }
  recorder_.Allocate(block, {.site = event.site, .call = event.call, .thread = thread});
  if (event.role != ring::Role::kNone) recorder_.SetRole(block.address, event.role, event.tensor);
}

void ReplayedGraphs::FreeBorrowedIn(const Block& block, CallId call) {
  auto next = borrowed_.lower_bound(After(block.address, block.bytes));
  while (next != borrowed_.begin()) {
    const auto& [address, last] = *std::prev(next);
    if (After(last.address, last.bytes) <= block.address) return;
    recorder_.Free(address, call);
    borrowed_.erase(std::prev(next));
  }
}

}  // namespace rankmem::probe
