// A Pattern is the list of events of one whole step, without their times. A v1::Repetition refers
// to a stretch of it in place of listing the events again. A pattern never changes, so any number
// of ranks and threads can share one. It is kept serialized, since it is seldom read.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "proto/wire/batch.h"

namespace rankmem::wire {

class Pattern {
 public:
  static constexpr int kMaxEvents = 150'000;
  static constexpr size_t kMaxBytes = size_t{1} << 20U;

  // Returns the pattern that `bytes` encode, or an error unless they are exactly one step.
  static absl::StatusOr<std::shared_ptr<const Pattern>> Check(std::string bytes);

  const std::string& bytes() const { return bytes_; }
  size_t events() const { return events_; }
  // Returns the pattern's events from `first` on, one for each time in `timing`. Precondition: the
  // pattern has that many, and `timing` has passed EndOf.
  v1::EventColumns Expand(size_t first, const v1::Timing& timing) const;

 private:
  Pattern(std::string bytes, size_t events) : bytes_(std::move(bytes)), events_(events) {}

  std::string bytes_;
  size_t events_;
};

}  // namespace rankmem::wire
