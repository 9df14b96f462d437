// BatchSequence holds the batches of events that a rank of a load test sends. It is made from one
// rank's recording, whose batches it merges until there is about one for each step.
//
// The caller of GenerateLoad owns it. It never changes after it is made, so any number of ranks and
// threads can read it.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::load {

class BatchSequence {
 public:
  struct Options {
    bool endless = false;  // repeats the recording's last steady step for ever
    bool repeats = true;   // abbreviates the steps that repeat, as a relay does
    bool vary = false;     // changes the sizes by rank and step, so that no step repeats
  };

  struct Entry {
    v1::Batch batch;
    std::shared_ptr<const std::string> pattern{};  // that its repetition needs
    uint64_t step = 0;
    size_t events = 0;
    int64_t start_ns = 0;
    int64_t end_ns = 0;
  };

  // The batches must be valid. An endless sequence needs two equal steps in a row.
  static absl::StatusOr<BatchSequence> From(const std::vector<v1::Batch>& recording,
                                            Options options);

  bool Has(uint64_t index) const { return options_.endless || index < entries_.size(); }
  // The functions below need an index for which Has is true.
  const Entry& At(uint64_t index) const {
    return entries_[std::min<uint64_t>(index, entries_.size() - 1)];
  }
  uint64_t StepAt(uint64_t index) const;
  // Returns the entry's batch with its sequence number, `shift_ns` later than it was recorded.
  v1::Batch MakeBatch(uint64_t index, uint32_t rank, int64_t shift_ns) const;

 private:
  BatchSequence(Options options, std::vector<Entry> entries)
      : options_(options), entries_(std::move(entries)) {}

  Options options_;
  std::vector<Entry> entries_;
};

}  // namespace rankmem::load
