#pragma once

#include <deque>
#include <map>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "client/probe/core/capture.h"
#include "client/probe/core/name_limiter.h"
#include "client/probe/core/recorder.h"
#include "client/probe/core/site_finder.h"
#include "client/probe/core/trace_policy.h"

namespace rankmem::probe {

// Memory that an operator is given.
struct Operand {
  const void* address = nullptr;
  bool written = false;
  bool leaf = false;                 // of the autograd graph
  std::optional<NodeNumber> node{};  // the one that made it
};

// Python passes arrays of these.
struct ModulePath {
  const void* module = nullptr;
  const void* module_class = nullptr;
  const char* path = nullptr;
};

// Everything that one recording knows. The hooks tell it what the calling thread does; it works
// out the site and passes the fact to the Recorder. Guarded by the probe's lock.
class Tracker {
 public:
  Tracker(ring::Ring& ring, Libtorch& libtorch, const Interpreter* interpreter);
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;

  Recorder& recorder() { return recorder_; }
  Dictionary& dictionary() { return dictionary_; }
  SiteFinder& sites() { return sites_; }

  // The text of a module's or a tensor's path in its model.
  ring::TextId InternPath(std::string_view path) { return paths_.Intern(path, recorder_.step()); }
  // Replaces the paths of all modules.
  void NameModules(std::span<const ModulePath> modules);
  // True once, after one of the tables has had no room.
  bool ShouldWarnOfOverflow();

  ThreadScopes& AddThread();
  void RemoveThread(ThreadScopes& thread);

  void Allocate(ThreadScopes& thread, const Block& block);
  void Free(ThreadScopes& thread, const void* address);
  void Fail(ThreadScopes& thread, const Block& block);

  void BeginAnnotation(ThreadScopes& thread, ScopeHandle handle, std::string_view name);
  // Annotations may end in any order and on any thread, or never.
  void EndAnnotation(ScopeHandle handle);

  // `number` is absent for a node that no operator made, which then takes the last node's.
  void BeginNode(ThreadScopes& thread, ScopeHandle handle, std::string_view name,
                 std::optional<NodeNumber> number);
  static void EndNode(ThreadScopes& thread, ScopeHandle handle);
  // The running node has just given the leaf at `leaf` the `.grad` at `gradient`.
  void NoteGradient(ThreadScopes& thread, const void* leaf, const void* gradient);
  uint64_t nodes_run() const { return nodes_run_; }

  void BeginOperator(ThreadScopes& thread, ScopeHandle handle, std::string_view name,
                     std::span<const Operand> operands);
  void EndOperator(ThreadScopes& thread, ScopeHandle handle);

  void StartTracing(const Schedule& schedule);
  // For a process that is no rank yet, and is about to do what a diagnosis needs to see.
  void TraceSetUp();
  void EndStep(ThreadScopes& thread);

  // Asks the interpreter for a scan when a model next allocates.
  void WantScan() { scan_wanted_ = interpreter_ != nullptr; }

  // At the end of a step: whether a scan could find new roles, or a trace would rest on them.
  bool needs_scan() const { return tracing() || recorder_.needs_scan(); }
  // True once: for the caller that is to adopt what the CUDA allocator holds.
  bool ShouldAttachCuda() { return !std::exchange(cuda_attached_, true); }

  // Captures may overlap, and the caller numbers them. The result is empty if no capture of that
  // number is open.
  void BeginCapture(uint64_t number);
  Capture::Result EndCapture(uint64_t number);

 private:
  bool tracing() const { return !captures_.empty() || policy_.tracing(); }
  Origin OriginOf(ThreadScopes& thread);
  bool IsFromEarlierStep(NodeNumber node, const ThreadScopes& thread) const;
  void UpdateOperatorDetail();

  ring::Mailbox& mailbox_;
  Libtorch& libtorch_;
  const Interpreter* interpreter_;
  Dictionary dictionary_;
  Recorder recorder_;
  SiteFinder sites_;
  NameLimiter annotation_names_{dictionary_};
  NameLimiter operator_names_{dictionary_};  // and those of autograd's nodes
  // A model may have any number of numbered parts, and may gain some now and then.
  NameLimiter paths_{dictionary_, {.steps = 32}};
  TracePolicy policy_;
  std::deque<ThreadScopes> threads_;
  std::vector<ThreadScopes*> unused_threads_;
  uint64_t nodes_run_ = 0;
  bool scan_wanted_ = false;
  bool cuda_attached_ = false;
  bool modules_overflowed_ = false;
  bool warned_of_overflow_ = false;
  std::map<uint64_t, Capture> captures_;
};

}  // namespace rankmem::probe
