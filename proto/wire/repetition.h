// Spells the events of a step that is like the one before as a v1::Repetition, and back.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "proto/wire/batch.h"

namespace rankmem::wire {

// The events of one whole step. It stays serialized, since it is seldom read and every rank has
// one.
class Pattern {
 public:
  static constexpr int kMaxEvents = 150'000;
  static constexpr size_t kMaxBytes = size_t{1} << 20U;

  static absl::StatusOr<std::shared_ptr<const Pattern>> Check(std::string bytes);

  const std::string& bytes() const { return bytes_; }
  size_t events() const { return events_; }
  // Precondition: the stretch is within the pattern, and the timing is sound.
  v1::EventColumns Expand(size_t first, const v1::Timing& timing) const;

 private:
  Pattern(std::string bytes, size_t events) : bytes_(std::move(bytes)), events_(events) {}

  std::string bytes_;
  size_t events_;
};

// Shortens the batches of one connection, in their order. Two equal steps in a row make a pattern.
class Shortener {
 public:
  void Shorten(v1::Batch& batch);

 private:
  void EndStep();

  // All without times.
  v1::EventColumns step_;
  v1::EventColumns step_before_;
  v1::EventColumns pattern_;
  std::string unsent_pattern_;
  bool follows_pattern_ = false;  // so far in this step
};

}  // namespace rankmem::wire
