#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "proto/wire/batch.h"

namespace rankmem::relay {

// What the batches that are gone have told the aggregator, and the later ones build on. With it,
// those can be read by one that never had the earlier ones: a new aggregator, or the reader of a
// recording.
class AcknowledgedState {
 public:
  void Apply(const v1::Batch& batch);

  // A resync that says the same, in batches that take the numbers of the last ones applied. An
  // aggregator that has had those ignores it. Empty if no resync has been applied.
  std::vector<v1::Batch> AsResync() const;

 private:
  struct Live {
    wire::Event restore;
    wire::Event role{};
  };

  void Apply(const wire::Event& event);

  bool known_ = false;
  uint64_t sequence_ = 0;
  v1::Checkpoint resync_;
  std::vector<std::string> texts_;
  std::vector<wire::SiteRow> sites_;
  std::map<uint64_t, Live> live_;
  std::map<uint32_t, wire::Event> reserved_;
};

}  // namespace rankmem::relay
