#include "client/probe/core/site_finder.h"

#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <utility>

#include "client/probe/core/hash.h"

namespace rankmem::probe {
namespace {

using ring::FrameKind;

// Each short-lived module or piece of code has hashes of its own, though it has no sites of its
// own. So the cache is emptied when it has far more entries than there are sites.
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

SiteFinder::Found SiteFinder::Find(ThreadScopes& thread, uint64_t step) {
  const Interpreter::Summary stack =
      interpreter_ ? interpreter_->Summarize() : Interpreter::Summary{};
  const bool in_backward = !thread.nodes.empty() || stack.in_backward || libtorch_.InGraphTask();
  const bool recomputing = !thread.nodes.empty() && libtorch_.GradModeIsOn();
  ring::SiteId root = 0;
  if (in_backward) {
    root = SiteOfNode(thread.nodes.empty() ? thread.last_node : thread.nodes.back());
  }

  uint64_t hash = Mix(stack.hash, uint64_t{root} << 1U | (recomputing ? 1U : 0U));
  for (const auto& annotation : thread.annotations) hash = Mix(hash, annotation.name);
  if (!interpreter_ && !thread.operators.empty()) hash = Mix(~hash, thread.operators[0].name);
  if (stack.hash == 0) hash = Mix(hash, thread.index);

  Found found{.in_model = stack.in_module || in_backward};
  if (const ring::SiteId* known = sites_by_hash_.Find(hash)) {
    found.site = *known;
    return found;
  }
  const size_t defined = dictionary_.definitions().size();
  found.site = Build(thread, root, recomputing, step);
  found.is_new = dictionary_.definitions().size() > defined;
  if (sites_by_hash_.size() >= MaxCachedHashes(dictionary_.sites())) sites_by_hash_.Clear();
  sites_by_hash_.Set(hash, found.site);
  return found;
}

void SiteFinder::RememberForwardSite(ThreadScopes& thread, ring::SiteId site) {
  // An operator makes its node before it allocates its result.
  const uint64_t sequence = libtorch_.NextSequence();
  if (std::exchange(thread.remembered_sequence, sequence) != sequence)
    forward_sites_.Remember({libtorch_.ThreadId(), sequence - 1}, site);
}

CallId SiteFinder::CurrentCall(ThreadScopes& thread) {
  if (!thread.nodes.empty() && !libtorch_.GradModeIsOn()) return thread.nodes.back().call;
  if (!interpreter_ && !thread.operators.empty()) return thread.operators[0].call;
  const uint64_t instruction = interpreter_ ? interpreter_->Instruction() : 0;
  if (std::exchange(thread.instruction, instruction) != instruction) {
    thread.instruction_call = NewCall();
  }
  return thread.instruction_call;
}

uint64_t SiteFinder::Caller(const ThreadScopes& thread) const {
  return Mix(interpreter_ ? interpreter_->Instruction() : 0, thread.nodes.size());
}

void SiteFinder::NameModules(FrameSites::ModuleNames names) {
  frame_sites_.set_module_names(std::move(names));
  sites_by_hash_.Clear();
}

void SiteFinder::KeepModuleAddresses(bool keep) {
  frame_sites_.set_keeps_addresses(keep);
  sites_by_hash_.Clear();
}

ring::SiteId SiteFinder::SiteOfNode(ThreadScopes::Node& node) {
  if (!node.site) {
    const ring::SiteId forward = forward_sites_.Find(node.number);
    if (forward >= last_nodes_.size()) last_nodes_.resize(forward + 1);
    auto& [name, site] = last_nodes_[forward];
    if (std::exchange(name, node.name) != node.name || site == 0)
      site = dictionary_.Site(forward, FrameKind::kBackward, node.name);
    node.site = site;
  }
  return *node.site;
}

ring::SiteId SiteFinder::Build(ThreadScopes& thread, ring::SiteId root, bool recomputing,
                               uint64_t step) {
  std::vector<Interpreter::Frame> frames;
  if (interpreter_) frames = interpreter_->Frames();
  ring::SiteId site = root;
  const auto push = [&](FrameKind kind, ring::TextId name) {
    site = dictionary_.Site(site, kind, name);
  };

  if (root == 0 && frames.empty()) push(FrameKind::kThread, dictionary_.Text(ThreadName()));
  if (recomputing) push(FrameKind::kRecomputation, 0);
  auto annotation = thread.annotations.begin();
  const auto push_annotations_up_to = [&](size_t depth) {
    for (; annotation != thread.annotations.end() && DepthOf(*annotation, frames) <= depth;
         ++annotation) {
      push(FrameKind::kAnnotation, annotation->name);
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
