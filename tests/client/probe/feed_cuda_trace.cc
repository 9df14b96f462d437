// Stands in for the CUDA caching allocator: gives the CUDA hook's translation what standard input
// lists, and so sends it down the real path to an aggregator. The lines are
//
//   segment ADDRESS SIZE          then its blocks:   block SIZE REQUESTED_SIZE ACTIVE
//   attach                        the segments so far are the snapshot
//   ACTION ADDRESS SIZE           a trace entry, named as in a snapshot file

#include <cstdlib>
#include <iostream>
#include <map>
#include <string>

#include "client/probe/cuda_translation.h"
#include "client/probe/probe.h"

namespace rankmem::probe {
namespace {

using Entry = cuda_allocator::TraceEntry;

void Feed(const std::string& action, size_t address, size_t size) {
  static const std::map<std::string, Entry::Action> actions = {
      {"alloc", Entry::ALLOC},
      {"free_requested", Entry::FREE_REQUESTED},
      {"free_completed", Entry::FREE_COMPLETED},
      {"segment_alloc", Entry::SEGMENT_ALLOC},
      {"segment_free", Entry::SEGMENT_FREE},
      {"segment_map", Entry::SEGMENT_MAP},
      {"segment_unmap", Entry::SEGMENT_UNMAP},
      {"snapshot", Entry::SNAPSHOT},
      {"oom", Entry::OOM}};
  const Entry entry(actions.at(action), /*device=*/0, address, size, /*stream=*/nullptr,
                    /*mempool=*/{0, 0}, /*time=*/0);
  Observe([&](Observer& observer, ThreadScopes& thread) {
    TranslateCudaEntry(entry, observer, thread);
  });
}

void FeedAll() {
  std::vector<cuda_allocator::SegmentInfo> segments;
  for (std::string word; std::cin >> word;) {
    if (word == "segment") {
      cuda_allocator::SegmentInfo& segment = segments.emplace_back();
      std::cin >> segment.address >> segment.total_size;
    } else if (word == "block") {
      cuda_allocator::BlockInfo& block = segments.back().blocks.emplace_back();
      std::cin >> block.size >> block.requested_size >> block.active;
    } else if (word == "attach") {
      Observe([&](Observer& observer, ThreadScopes&) {
        TranslateCudaSnapshot(segments, {}, observer.recorder());
      });
      EndStep();
    } else {
      size_t address = 0;
      size_t size = 0;
      std::cin >> address >> size;
      Feed(word, address, size);
    }
  }
  EndStep();
}

}  // namespace
}  // namespace rankmem::probe

int main() try {
  namespace probe = rankmem::probe;
  const char* executable = std::getenv("RANKMEM_EXECUTABLE");
  if (!executable || !probe::Begin(nullptr) || !probe::Connect({executable, "relay"}, {})) return 1;
  probe::FeedAll();
  probe::End();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
