// AcknowledgedState remembers what a stream's acknowledged batches have established: its texts, its
// sites, its live allocations and its step. Later batches refer to those by number, so they mean
// nothing to a reader that lacks the earlier ones, such as an aggregator that has lost its data or
// the importer of a recording. This class writes the resync that such a reader needs first.
//
// The SendQueue owns it, and uses it from the relay's main thread.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/wire/batch.h"

namespace rankmem::relay {

class AcknowledgedState {
 public:
  void Apply(const v1::Batch& batch);

  // Returns a resync that states all of this. Its batches take the sequence numbers of the last
  // ones applied, so an aggregator that has had those ignores it. The result is empty if no resync
  // has been applied yet.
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
  std::optional<v1::Placement> placement_;
  std::vector<std::string> texts_;
  std::vector<wire::SiteRow> sites_;
  std::map<uint64_t, Live> live_;
  std::map<uint32_t, wire::Event> reserved_;
};

}  // namespace rankmem::relay
