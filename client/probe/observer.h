#pragma once

#include <deque>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "client/probe/annotation_names.h"
#include "client/probe/recorder.h"
#include "client/probe/site_finder.h"
#include "client/probe/trace_policy.h"

namespace rankmem::probe {

// How closely torch's dispatcher is to report operators. Defined beside the hooks.
enum class OperatorDetail : uint8_t { kNone, kNames, kOperands };
void SetOperatorDetail(OperatorDetail detail);

// Memory that an operator is given.
struct Operand {
  const void* address = nullptr;
  bool written = false;
  bool leaf = false;                 // of the autograd graph
  std::optional<NodeNumber> node{};  // the one that made it
};

// Everything that one recording knows. The hooks tell it what the calling thread does; it works
// out the site and passes the fact to the Recorder. Guarded by the probe's lock.
class Observer {
 public:
  Observer(ring::Ring& ring, const Interpreter* interpreter);
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

  Recorder& recorder() { return recorder_; }
  Dictionary& dictionary() { return dictionary_; }
  SiteFinder& sites() { return sites_; }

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
  void EndStep(ThreadScopes& thread);

  // Asks the interpreter for a scan when a model next allocates.
  void WantScan() { scan_wanted_ = interpreter_ != nullptr; }

  // At the end of a step: whether a scan could find new roles, or a trace would rest on them.
  bool needs_scan() const { return tracing() || recorder_.needs_scan(); }
  // True once: for the caller that is to adopt what the CUDA allocator holds.
  bool ClaimCuda() { return !std::exchange(cuda_claimed_, true); }

  // Captures may overlap. EndCapture takes what BeginCapture returned, and returns all definitions
  // followed by the events in between.
  size_t BeginCapture();
  std::vector<ring::Record> EndCapture(size_t begin);

 private:
  bool tracing() const { return captures_ > 0 || policy_.tracing(); }
  Origin OriginOf(ThreadScopes& thread);
  void UpdateOperatorDetail();

  ring::Mailbox& mailbox_;
  const Interpreter* interpreter_;
  Dictionary dictionary_;
  Recorder recorder_;
  SiteFinder sites_;
  AnnotationNames annotation_names_;
  TracePolicy policy_;
  std::deque<ThreadScopes> threads_;
  std::vector<ThreadScopes*> unused_threads_;
  uint64_t nodes_run_ = 0;
  bool scan_wanted_ = false;
  bool cuda_claimed_ = false;
  int captures_ = 0;
  std::vector<ring::Record> captured_;
};

}  // namespace rankmem::probe
