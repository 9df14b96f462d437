#include "aggregator/analysis/operator_calls.h"

#include <absl/container/flat_hash_map.h>

#include <utility>

namespace rankmem {
namespace {

struct OpenOperators {
  std::vector<SiteId> sites;                               // all of them
  std::vector<std::pair<size_t, OperatorCall>> outermost;  // each with its depth in `sites`
};

}  // namespace

std::vector<OperatorCall> FindOperatorCalls(const Chunk& chunk, const SiteTable& sites) {
  std::vector<OperatorCall> calls;
  absl::flat_hash_map<uint16_t, OpenOperators> threads;
  auto thread = threads.try_emplace(0).first;
  for (const Event& event : chunk.events) {
    if (event.thread != thread->first) thread = threads.try_emplace(event.thread).first;
    auto& [open, outermost] = thread->second;
    if (event.kind == v1::EVENT_KIND_BEGIN_OPERATOR) {
      if (open.empty() || open.back() != sites[event.subject].parent) {
        auto& [depth, call] = outermost.emplace_back();
        depth = open.size();
        call.site = event.subject;
      }
      open.push_back(event.subject);
    }
    if (open.empty()) continue;
    auto& [depth, call] = outermost.back();
    switch (event.kind) {
      case v1::EVENT_KIND_WRITE:
        call.writes.push_back(event.subject);
        [[fallthrough]];
      case v1::EVENT_KIND_READ:
        call.reads.push_back(event.subject);
        break;
      case v1::EVENT_KIND_ALLOCATE:
        call.makes.push_back(event.subject);
        break;
      case v1::EVENT_KIND_END_OPERATOR:
        open.pop_back();
        if (open.size() == depth) {
          calls.push_back(std::move(call));
          outermost.pop_back();
        }
        break;
      default:
        break;
    }
  }
  return calls;
}

}  // namespace rankmem
