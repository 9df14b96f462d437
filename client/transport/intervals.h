// These intervals say when a relay sends. The load generator keeps them too, so that it loads an
// aggregator as relays do.
#pragma once

#include <cstdint>

namespace rankmem::transport {

// A connection that has nothing else to send sends an empty request this often.
inline constexpr int64_t kHeartbeatIntervalNs = 1'000'000'000;

// Readings go with the last batch of each step, and this often within a long step.
inline constexpr int64_t kReadingIntervalNs = 1'000'000'000;

// The events of an unfinished step wait this long for more. Every message wakes the aggregator and
// has it commit, which slows down the ranks that share its host.
inline constexpr int64_t kUnfinishedStepIntervalNs = 250'000'000;

// The delay before a new connection is random, so that the ranks of a large job do not all come
// back at once.
inline constexpr int kMinReconnectDelayMs = 100;
inline constexpr int kMaxReconnectDelayMs = 1000;

// Returns how long a relay sleeps between two looks at its rank's events. The first steps are
// followed closely, so that even a short job has readings of each.
constexpr int PollIntervalMs(uint64_t steps, bool found_events) {
  constexpr uint64_t kEarlySteps = 64;
  return steps < kEarlySteps && found_events ? 10 : 50;
}

}  // namespace rankmem::transport
