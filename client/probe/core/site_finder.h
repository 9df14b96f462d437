// SiteFinder works out the site of an allocation: the calling thread's Python frames, with the
// modules, the `record_function` annotations and the autograd node that it is within. The usual
// case costs one walk over the Python frames and one look-up of their hash.
//
// The Tracker owns it, and the probe's lock guards it.
#pragma once

#include <cstdint>

#include "client/probe/core/dictionary.h"
#include "client/probe/core/flat_map.h"
#include "client/probe/core/forward_sites.h"
#include "client/probe/core/frame_sites.h"
#include "client/probe/core/interpreter.h"
#include "client/probe/core/name_limiter.h"
#include "client/probe/core/thread_scopes.h"

namespace rankmem::probe {

class SiteFinder {
 public:
  struct Found {
    ring::SiteId site = 0;
    CallId call = 0;  // see CurrentCall
    bool is_new = false;
    bool in_model = false;  // a module or a backward pass is running
  };

  // `interpreter` is null in a program without Python, whose operators are then its sites.
  SiteFinder(Dictionary& dictionary, const Libtorch& libtorch, const Interpreter* interpreter)
      : dictionary_(dictionary),
        libtorch_(libtorch),
        interpreter_(interpreter),
        frame_sites_(dictionary) {}

  // Brings `thread.node` up to date, which all other functions rely on.
  void LocateNode(ThreadScopes& thread) const {
    const BackwardPosition position = libtorch_.PositionInBackward();
    if (position != thread.node.position) EnterNode(thread, position);
  }

  Found Find(ThreadScopes& thread, uint64_t step);
  // Remembers the site of an allocation for the autograd node that the thread made last, unless
  // that has one.
  void NoteAllocation(ThreadScopes& thread, ring::SiteId site);

  // Returns the innermost call that is running. That is an autograd node unless it is recomputing,
  // else a Python instruction or, without Python, the outermost operator.
  CallId CurrentCall(ThreadScopes& thread) {
    return CallAt(thread, interpreter_ ? interpreter_->Instruction() : 0);
  }
  CallId NewCall() { return ++last_call_ == 0 ? ++last_call_ : last_call_; }
  // Returns a hash of the Python instruction or the autograd node that is calling operators. An
  // operator and those that it calls itself get the same.
  uint64_t Caller(const ThreadScopes& thread) const;

  // Replaces the paths of all modules.
  void NameModules(FrameSites::ModuleNames names);
  // See FrameSites::set_keeps_addresses.
  void KeepModuleAddresses(bool keep);

 private:
  enum class Mode : uint8_t { kForward, kForwardWithoutGrad, kBackward, kRecomputation };

  [[gnu::noinline]] void EnterNode(ThreadScopes& thread, BackwardPosition position) const;
  CallId CallAt(ThreadScopes& thread, uint64_t instruction);
  ring::SiteId ForwardSiteOfNode(ThreadScopes& thread) const;
  RANKMEM_RARE Found Define(Found found, uint64_t hash, ThreadScopes& thread, Mode mode,
                            uint64_t step);
  ring::SiteId SiteOfNode(ThreadScopes& thread, uint64_t step);
  ring::SiteId Build(ThreadScopes& thread, Mode mode, uint64_t step);

  Dictionary& dictionary_;
  const Libtorch& libtorch_;
  const Interpreter* interpreter_;
  FlatMap<uint64_t, ring::SiteId, AlreadyMixed> sites_by_hash_;
  FrameSites frame_sites_;
  ForwardSites forward_sites_;
  ring::SiteId newest_forward_site_ = 0;
  NameLimiter node_names_{dictionary_};
  CallId last_call_ = 0;
};

}  // namespace rankmem::probe
