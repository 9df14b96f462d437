// Stands in for the CUDA caching allocator: gives the CUDA hook's translation what standard input
// lists, and so sends it down the real path to an aggregator. The lines are
//
//   segment ADDRESS SIZE          then its blocks:   block SIZE REQUESTED_SIZE ACTIVE
//   attach                        the segments so far are the snapshot
//   ACTION ADDRESS SIZE           a trace entry, named as in a snapshot file
//   device INDEX                  that of the entries and statistics that follow
//   statistics RESERVED ACTIVE RETRIES
//   largest SIZE                  the largest free block
//   communicator DEVICE BYTES STATE PARENT      for tests/doubles/nccl.cc; PARENT counts from 1
//   step                          ends one, as the end of the input does

#include <array>
#include <deque>
#include <iostream>
#include <map>
#include <string>

#include "client/probe/core/session.h"
#include "client/probe/devices/cuda_contexts.h"
#include "client/probe/devices/cuda_translation.h"
#include "rankmem/client.h"

namespace rankmem::probe {
namespace {

using Entry = cuda_allocator::TraceEntry;

class Feeder {
 public:
  void FeedAll() {
    for (std::string word; std::cin >> word;) {
      if (word == "segment") {
        cuda_allocator::SegmentInfo& segment = segments_.emplace_back();
        std::cin >> segment.address >> segment.total_size;
      } else if (word == "block") {
        cuda_allocator::BlockInfo& block = segments_.back().blocks.emplace_back();
        std::cin >> block.size >> block.requested_size >> block.active;
      } else if (word == "attach") {
        WithTracker([&](Tracker& tracker, ThreadScopes&) {
          TranslateCudaSnapshot(segments_, {}, tracker);
        });
        Step();
      } else if (word == "device") {
        std::cin >> device_;
      } else if (word == "statistics") {
        FeedStatistics();
      } else if (word == "largest") {
        ring::ReadingRecord reading{.device = ring::CudaDevice(device_),
                                    .gauge = ring::Gauge::kLargestFreeBlockBytes};
        std::cin >> reading.value;
        Report(reading);
      } else if (word == "communicator") {
        AddCommunicator();
      } else if (word == "step") {
        Step();
      } else {
        FeedEntry(word);
      }
    }
    Step();
  }

 private:
  void FeedEntry(const std::string& action) const {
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
    size_t address = 0;
    size_t size = 0;
    std::cin >> address >> size;
    const Entry entry(actions.at(action), static_cast<c10::DeviceIndex>(device_), address, size,
                      /*stream=*/nullptr,
                      /*mempool=*/{0, 0}, /*time=*/0);
    WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
      TranslateCudaEntry(entry, tracker, thread);
    });
  }

  void FeedStatistics() const {
    c10::CachingDeviceAllocator::DeviceStats stats;
    std::cin >> stats.reserved_bytes[kAllPools].current >> stats.active_bytes[kAllPools].current >>
        stats.num_alloc_retries;
    stats.allocated_bytes = stats.active_bytes;
    WithTracker([&](Tracker& tracker, ThreadScopes&) {
      TranslateCudaStats(stats, ring::CudaDevice(device_), tracker);
    });
  }

  void AddCommunicator() {
    std::array<uint64_t, 3>& fields = fields_.emplace_back();
    size_t parent = 0;
    std::cin >> fields[0] >> fields[1] >> fields[2] >> parent;
    communicators_.push_back({reinterpret_cast<ncclComm*>(fields.data()),
                              parent == 0 ? nullptr : communicators_.at(parent - 1).handle});
  }

  void Step() const {
    ReportCudaContexts();
    client_.Describe(communicators_);
    client_.Step();
  }

  Client client_;
  int device_ = 0;
  std::vector<cuda_allocator::SegmentInfo> segments_;
  std::deque<std::array<uint64_t, 3>> fields_;
  std::vector<Communicator> communicators_;
};

}  // namespace
}  // namespace rankmem::probe

int main() try {
  rankmem::probe::Feeder().FeedAll();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
