#include "client/probe/core/site_finder.h"

#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <utility>

#include "client/probe/core/hash.h"

namespace rankmem::probe {
namespace {

using ring::FrameKind;

// Each short-lived piece of code has hashes of its own, though it has no sites of its own. So the
// cache is emptied when it has far more entries than there are sites.
size_t MaxCachedHashes(size_t sites) { return std::min(30'000 + 4 * sites, Dictionary::kMaxSites); }

// Returns how many of `frames` were on the stack already when `annotation` began.
size_t DepthOf(const ThreadScopes::Annotation& annotation,
               const std::vector<Interpreter::Frame>& frames) {
  const auto differing =
      std::ranges::mismatch(annotation.frame_ids, frames, {}, {}, &Interpreter::Frame::id);
  return differing.in2 - frames.begin();
}

std::string ThreadName() {
  std::array<char, 17> name{};
  prctl(PR_GET_NAME, name.data());
  return name.data();
}

}  // namespace

void SiteFinder::EnterNode(ThreadScopes& thread, BackwardPosition position) const {
  if (position.pass > thread.node.position.pass) thread.last_forward_site = newest_forward_site_;
  thread.instruction.reset();
  ThreadScopes::Node& node = thread.node = {.position = position, .followed = position.pass < 0};
  if (!position.node) return;
  node.facts = libtorch_.DescribeNode();
  node.name_hash =
      interpreter_ && node.facts.python_object
          ? std::hash<std::string_view>()(interpreter_->ClassName(node.facts.python_object))
          : Mix(0, node.facts.type);
  // The thread comes back to this node after a pass that is nested in it, and needs the same id.
  node.call = static_cast<CallId>(Mix(Mix(0, position.node), position.pass)) | 1U;
}

SiteFinder::Found SiteFinder::Find(ThreadScopes& thread, uint64_t step) {
  const Interpreter::Summary stack =
      interpreter_ ? interpreter_->Summarize(frame_sites_) : Interpreter::Summary{};
  const bool in_backward = thread.node.position.pass >= 0 || stack.in_backward;
  Mode mode = in_backward ? Mode::kBackward : Mode::kForward;
  if (thread.node.position.node && libtorch_.GradModeIsOn()) mode = Mode::kRecomputation;
  if (!in_backward && stack.in_module && !libtorch_.GradModeIsOn())
    mode = Mode::kForwardWithoutGrad;

  uint64_t hash = stack.hash + static_cast<uint64_t>(mode);
  if (in_backward) hash = Mix(Mix(hash, thread.node.name_hash), ForwardSiteOfNode(thread));
  for (const auto& annotation : thread.annotations)
    hash = Mix(hash, uint64_t{annotation.column} << 32U | annotation.name);
  if (!interpreter_ && !thread.operators.empty()) hash = Mix(~hash, thread.operators[0].name);
  if (stack.hash == 0) hash = Mix(hash, thread.index);

  Found found{.call = CallAt(thread, stack.instruction),
              .in_model = stack.in_module || in_backward};
  if (const ring::SiteId* known = sites_by_hash_.Find(hash)) {
    found.site = *known;
    return found;
  }
  return Define(found, hash, thread, mode, step);
}

SiteFinder::Found SiteFinder::Define(Found found, uint64_t hash, ThreadScopes& thread, Mode mode,
                                     uint64_t step) {
  const size_t defined = dictionary_.definitions().size();
  found.site = Build(thread, mode, step);
  found.is_new = dictionary_.definitions().size() > defined;
  if (sites_by_hash_.size() >= MaxCachedHashes(dictionary_.sites())) sites_by_hash_.Clear();
  sites_by_hash_.Set(hash, found.site);
  return found;
}

void SiteFinder::NoteAllocation(ThreadScopes& thread, ring::SiteId site) {
  if (thread.node.forward_site) thread.last_forward_site = *thread.node.forward_site;
  // An operator makes its node before it allocates its result.
  const uint64_t sequence = libtorch_.NextSequence();
  if (std::exchange(thread.remembered_sequence, sequence) == sequence) return;
  forward_sites_.Remember({thread.autograd_id, sequence - 1}, site);
  newest_forward_site_ = site;
}

CallId SiteFinder::CallAt(ThreadScopes& thread, uint64_t instruction) {
  if (const void* node = thread.node.position.node) {
    // Outside both, autograd may be freeing the node's results, which are no temporaries.
    if (instruction == 0)
      return libtorch_.InOperator() || libtorch_.IsRunning(node) ? thread.node.call : 0;
    if (!libtorch_.GradModeIsOn() && (thread.node.facts.python_object || libtorch_.IsRunning(node)))
      return thread.node.call;
  }
  if (!interpreter_ && !thread.operators.empty()) return thread.operators[0].call;
  if (std::exchange(thread.instruction, instruction) != instruction) {
    thread.instruction_call = NewCall();
  }
  return thread.instruction_call;
}

uint64_t SiteFinder::Caller(const ThreadScopes& thread) const {
  return Mix(interpreter_ ? interpreter_->Instruction() : 0, thread.node.position.node);
}

void SiteFinder::NameModules(FrameSites::ModuleNames names) {
  frame_sites_.set_module_names(std::move(names));
  sites_by_hash_.Clear();
}

void SiteFinder::KeepModuleAddresses(bool keep) {
  frame_sites_.set_keeps_addresses(keep);
  sites_by_hash_.Clear();
}

ring::SiteId SiteFinder::ForwardSiteOfNode(ThreadScopes& thread) const {
  ThreadScopes::Node& node = thread.node;
  if (!node.facts.number) return thread.last_forward_site;
  if (!node.forward_site) node.forward_site = forward_sites_.Find(*node.facts.number);
  return *node.forward_site;
}

ring::SiteId SiteFinder::SiteOfNode(ThreadScopes& thread, uint64_t step) {
  std::string name = "end of backward";
  if (const void* object = thread.node.facts.python_object) {
    name = interpreter_ ? interpreter_->ClassName(object) : "PyNode";
  } else if (thread.node.position.node) {
    name = libtorch_.NodeName();
  }
  return dictionary_.Site(ForwardSiteOfNode(thread), FrameKind::kBackward,
                          node_names_.Intern(name, step));
}

ring::SiteId SiteFinder::Build(ThreadScopes& thread, Mode mode, uint64_t step) {
  std::vector<Interpreter::Frame> frames;
  if (interpreter_) frames = interpreter_->Frames();
  if (mode == Mode::kForwardWithoutGrad) frames.back().column |= FrameSites::kGradIsOff;
  const bool in_backward = mode == Mode::kBackward || mode == Mode::kRecomputation;
  ring::SiteId site = in_backward ? SiteOfNode(thread, step) : 0;
  const auto push = [&](FrameKind kind, ring::TextId name) {
    site = dictionary_.Site(site, kind, name);
  };

  if (site == 0 && frames.empty()) push(FrameKind::kThread, dictionary_.Text(ThreadName()));
  if (mode == Mode::kRecomputation) push(FrameKind::kRecomputation, 0);
  auto annotation = thread.annotations.begin();
  const auto push_annotations_up_to = [&](size_t depth) {
    for (; annotation != thread.annotations.end() && DepthOf(*annotation, frames) <= depth;
         ++annotation) {
      site = dictionary_.Site({.frame_kind = FrameKind::kAnnotation,
                               .parent = site,
                               .name = annotation->name,
                               .column = annotation->column});
    }
  };
  for (size_t depth = 0; depth < frames.size(); ++depth) {
    push_annotations_up_to(depth);
    site = frame_sites_.SiteOf(site, frames[depth], step);
  }
  push_annotations_up_to(frames.size());
  if (!interpreter_ && !thread.operators.empty()) {
    push(FrameKind::kOperator, thread.operators[0].name);
  }
  return site;
}

}  // namespace rankmem::probe
