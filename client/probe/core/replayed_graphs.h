// ReplayedGraphs accounts for the memory that a CUDA graph uses when it is replayed.
//
// A graph's kernels keep the addresses that they got during its capture, from a private pool of the
// allocator. A replay makes no call to the allocator, so it would seem to need no memory. Therefore
// the pool's allocations and frees are noted during the capture, and are recorded again at each
// replay, with their sites and roles.
//
// What a capture leaves allocated are its results. A replay overwrites them, so it frees them first
// and allocates them where the capture did. The program may still hold a result as a tensor, whose
// free the allocator then reports as usual. If not, as under `torch.compile`, the result is
// borrowed from the pool. It then counts until another graph frees it, its memory is used again,
// or the next step begins.
//
// What a capture frees and has not allocated are its inputs: results of another graph, or copies
// that were made in the pool for it. A replay borrows those that are not counted already.
//
// The Tracker owns it, and the probe's lock guards it.
#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "client/probe/core/recorder.h"

namespace rankmem::probe {

// A GraphId tells a graph from all others that exist at the same time.
using GraphId = uint64_t;

class ReplayedGraphs {
 public:
  // This limit is for all graphs together. A graph that would exceed it is not accounted for.
  static constexpr size_t kMaxEvents = 250'000;

  explicit ReplayedGraphs(Recorder& recorder) : recorder_(recorder) {}

  void BeginCapture(GraphId graph, ring::Device device);
  void EndCapture(ring::Device device);
  void Replay(GraphId graph, uint16_t thread);
  void Forget(GraphId graph);

  // Call these for the blocks of private pools, just before the Recorder hears of them.
  void NoteAllocation(const Block& block, const Origin& origin);
  void NoteFree(const Block& block, CallId call);

  // Frees the results that are borrowed.
  void BeginStep();
  uint64_t BorrowedBytes(ring::Device device) const;
  bool overflowed() const { return overflowed_; }

 private:
  enum class Action : uint8_t {
    kAllocate,
    kAllocateResult,
    kFree,
    kFreeInput,
  };

  struct Event {
    Block block;
    ring::SiteId site = 0;
    CallId call = 0;
    ring::SiteId tensor = 0;
    ring::Role role = ring::Role::kNone;
    Action action = Action::kAllocateResult;
    bool held = false;  // for a result: the program had it when the current replay began
  };

  struct OpenCapture {
    GraphId graph = 0;
    std::vector<Event> events{};
    std::unordered_map<const void*, size_t> live{};  // positions in `events`
  };

  OpenCapture* CaptureWithRoom(ring::Device device);
  void RememberRole(Event& event) const;
  void FreeOldResult(Event& result);
  void Allocate(const Event& event, uint16_t thread);
  void FreeBorrowedIn(const Block& block, CallId call = 0);

  Recorder& recorder_;
  std::map<ring::Device, OpenCapture> captures_;
  std::unordered_map<GraphId, std::vector<Event>> graphs_;
  std::map<const void*, Block> borrowed_;  // by the address that the Recorder has
  size_t events_ = 0;                      // in `captures_` and `graphs_`
  bool overflowed_ = false;
};

}  // namespace rankmem::probe
