#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "aggregator/model/step_summary.h"
#include "aggregator/store/runs.h"

namespace rankmem {

// The present figures of the runs that are live or have just ended, for metrics. Of a run's
// attempts it shows the latest. Thread-safe; times are the aggregator's.
class LiveBoard {
 public:
  static constexpr int64_t kRecentNs = 120'000'000'000;
  static constexpr int64_t kLingerNs = 300'000'000'000;

  struct DeviceView {
    std::optional<v1::Step> last_step;  // the last finished one, or the last segment of a long one
    uint64_t live_bytes = 0;
    uint64_t recent_peak_bytes = 0;
    uint64_t run_peak_bytes = 0;
  };

  struct RankView {
    bool connected = false;
    uint64_t events = 0;
    uint64_t lost_events = 0;
    int64_t lag_ns = 0;
    std::map<Device, DeviceView> devices;
  };

  struct Findings {
    std::map<std::string, uint64_t> problems;      // how many there are of each kind
    std::map<std::string, uint64_t> savings;       // likewise
    std::map<std::string, uint64_t> saving_bytes;  // the largest of each kind
    std::optional<uint64_t> steps_left;            // the fewest that any leak leaves
  };
  struct RunView {
    uint32_t attempt = 0;
    uint32_t world_size = 0;
    bool simulated = false;
    std::map<uint32_t, RankView> ranks;
    std::optional<Findings> findings;  // absent until the run is first diagnosed
  };

  // Call it first for each attempt. The peaks of a run's simulated attempts and of its real ones do
  // not count for each other.
  void SetSimulated(const store::Attempt& attempt, bool simulated);
  void SetConnected(const store::Attempt& attempt, uint32_t rank, bool connected, int64_t now_ns);
  void NoteBatch(const store::Attempt& attempt, uint32_t rank, uint64_t events,
                 uint64_t lost_events, int64_t lag_ns);
  // `closed` is false for a look at a segment that is still growing.
  void NoteSegment(const store::Attempt& attempt, uint32_t rank, const StepSummary& segment,
                   const StepSummary& step, bool closed, int64_t now_ns);
  // Takes in a peak that was stored before this process knew the run.
  void NoteOldPeak(const store::Attempt& attempt, uint32_t rank, Device device, uint64_t bytes);

  void NoteFindings(const std::string& run, uint32_t attempt, Findings findings);
  // By run, a number that changes whenever there is something new to diagnose.
  std::map<std::string, uint64_t> Revisions() const;

  // Frees the runs that Read no longer shows.
  void Prune(int64_t now_ns);
  void Forget(const std::string& run);

  // Changes nothing, so any number of scrapers see the same.
  std::map<std::string, RunView> Read(int64_t now_ns) const;

 private:
  struct Peak {
    int64_t time_ns = 0;
    uint64_t bytes = 0;
  };

  struct Run {
    RunView view;
    // By rank and device, the peaks that may yet be the highest recent one: falling, oldest first.
    std::map<std::pair<uint32_t, Device>, std::deque<Peak>> recent_peaks;
    int64_t last_disconnect_ns = 0;
    uint64_t revision = 0;

    bool Expired(int64_t now_ns) const;
  };

  // Null for an attempt that a later one has replaced. Precondition: the mutex is held.
  Run* Find(const store::Attempt& attempt);

  mutable std::mutex mutex_;
  std::map<std::string, Run> runs_;
};

}  // namespace rankmem
