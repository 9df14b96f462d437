#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::load {

// What a made-up rank sends: a recording, with about one batch to a step. Any number of ranks can
// read one script.
class Script {
 public:
  struct Options {
    bool endless = false;  // it stops at the recording's last steady step, and sends that for ever
    bool repeats = true;   // steps that repeat are spelled as such
    bool vary = false;     // sizes differ by rank and step, so that none does
  };

  struct Line {
    v1::Batch batch;
    std::shared_ptr<const std::string> pattern{};  // that its repetition needs
    uint64_t step = 0;
    size_t events = 0;
    int64_t start_ns = 0;
    int64_t end_ns = 0;
  };

  // Precondition: a Replay accepts the batches. An endless script needs two equal steps in a row.
  static absl::StatusOr<Script> From(const std::vector<v1::Batch>& recording, Options options);

  bool Has(uint64_t index) const { return options_.endless || index < lines_.size(); }
  // The rest need an index that it has.
  const Line& At(uint64_t index) const {
    return lines_[std::min<uint64_t>(index, lines_.size() - 1)];
  }
  uint64_t StepAt(uint64_t index) const;
  // The line's batch with its number, `shift_ns` later than it was recorded.
  v1::Batch Write(uint64_t index, uint32_t rank, int64_t shift_ns) const;

 private:
  Script(Options options, std::vector<Line> lines) : options_(options), lines_(std::move(lines)) {}

  Options options_;
  std::vector<Line> lines_;
};

}  // namespace rankmem::load
