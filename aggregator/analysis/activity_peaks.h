// An activity is what a job is busy with: set-up, training, generation, evaluation or saving.
// ActivityPeaks finds the peak of each on one device, by the rules in docs/figures.md.
//
// A call of a model may show what it is for only late. A frozen backbone runs without gradients, as
// an evaluation does, until the trained head follows. So a call is counted as a whole, for the
// activity that it has turned out to be, and so is what is allocated around it.
//
// Summarize makes one for each chunk and device, and uses it on one thread.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "aggregator/model/chunk.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem {

// A Moment is a point in a chunk, with the memory that is in use then.
struct Moment {
  uint64_t bytes = 0;
  size_t events_before = 0;
};

class ActivityPeaks {
 public:
  using ByActivity = std::array<Moment, static_cast<size_t>(Activity::kSaving) + 1>;

  explicit ActivityPeaks(uint64_t step)
      : activity_(step == 0 ? Activity::kSetup : Activity::kTraining) {}

  // Pass the allocations in order, each with the moment right after it.
  void Add(const Allocation& allocation, const SiteTraits& site, uint16_t thread, Moment now) {
    if (site.saves) {
      Raise(Activity::kSaving, now);
      return;
    }
    if (site.in_backward || site.in_optimizer) {
      // A backward pass shows that the latest call was one of training.
      if (site.in_backward && activity_ != Activity::kSetup) activity_ = Activity::kTraining;
      Begin(Activity::kTraining);
      Raise(Activity::kTraining, now);
      return;
    }
    if (site.in_model) {
      FollowCall(site, thread);
    } else if (activity_ == Activity::kSetup && allocation.category == Category::kActivation) {
      Begin(Activity::kTraining);  // The model is made of bare tensors.
    } else if (thread == call_.thread) {
      call_ = {};
    }
    if (now.bytes > open_peak_.bytes) open_peak_ = now;
  }

  ByActivity Finish() && {
    Raise(activity_, open_peak_);
    return peaks_;
  }

 private:
  struct Call {
    SiteId site = 0;
    uint16_t thread = 0;
    bool builds_graph = false;
  };

  void FollowCall(const SiteTraits& site, uint16_t thread) {
    if (site.model_call != call_.site) {
      if (activity_ == Activity::kSetup) Begin(Activity::kTraining);
      if (is_known_) Begin(activity_);
      call_ = {site.model_call, thread};
    }
    call_.builds_graph |= !site.grad_is_off;
    if (const std::optional<Activity> shown = ShownBy(site)) {
      activity_ = *shown;
      is_known_ = true;
    }
  }

  // A teacher or a loss that runs without gradients shows nothing.
  std::optional<Activity> ShownBy(const SiteTraits& site) const {
    if (call_.builds_graph)
      return site.caller_does == Activity::kEvaluation ? site.caller_does : Activity::kTraining;
    if (site.caller_does || !site.in_main_model || site.turned_grad_off) return site.caller_does;
    return Activity::kEvaluation;
  }

  void Begin(Activity presumed) {
    Raise(std::exchange(activity_, presumed), std::exchange(open_peak_, {}));
    is_known_ = false;
    call_ = {};
  }

  void Raise(Activity activity, Moment moment) {
    Moment& peak = peaks_[static_cast<size_t>(activity)];
    if (moment.bytes > peak.bytes) peak = moment;
  }

  ByActivity peaks_{};
  // These three are about the allocations that have not been counted for an activity yet.
  Activity activity_;
  bool is_known_ = false;  // A call has shown it. Otherwise it is presumed.
  Moment open_peak_;
  Call call_;  // is empty once the call has returned
};

}  // namespace rankmem
