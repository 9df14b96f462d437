// An activity is what a job is busy with: set-up, training, generation, evaluation or saving.
// ActivityPeaks finds the peak of each on one device, by the rules in docs/figures.md.
//
// A call of a model may show what it is for only late. A frozen backbone runs without gradients, as
// an evaluation does, until the trained head follows. So a call is counted as a whole, for the
// activity that it has turned out to be, and so is what is allocated around it.
//
// Summarize makes one for each chunk and device, and uses it on one thread.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "aggregator/model/chunk.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem {

class ActivityPeaks {
 public:
  explicit ActivityPeaks(uint64_t step)
      : activity_(step == 0 ? Activity::kSetup : Activity::kTraining) {}

  // Pass the allocations in order, each with the memory that is in use right after it.
  void Add(const Allocation& allocation, const SiteTraits& site, uint16_t thread, uint64_t bytes) {
    if (site.saves) {
      Raise(Activity::kSaving, bytes);
      return;
    }
    if (site.in_backward || site.in_optimizer) {
      // A backward pass shows that the latest call was one of training.
      if (site.in_backward && activity_ != Activity::kSetup) activity_ = Activity::kTraining;
      Begin(Activity::kTraining);
      Raise(Activity::kTraining, bytes);
      return;
    }
    if (site.in_model) {
      FollowCall(site, thread);
    } else if (activity_ == Activity::kSetup && allocation.category == Category::kActivation) {
      Begin(Activity::kTraining);  // The model is made of bare tensors.
    } else if (thread == call_.thread) {
      call_ = {};
    }
    open_peak_ = std::max(open_peak_, bytes);
  }

  v1::ActivityBytes Finish() && {
    Raise(activity_, open_peak_);
    v1::ActivityBytes message;
    message.set_setup(PeakOf(Activity::kSetup));
    message.set_training(PeakOf(Activity::kTraining));
    message.set_generation(PeakOf(Activity::kGeneration));
    message.set_evaluation(PeakOf(Activity::kEvaluation));
    message.set_saving(PeakOf(Activity::kSaving));
    return message;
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
    Raise(std::exchange(activity_, presumed), std::exchange(open_peak_, 0));
    is_known_ = false;
    call_ = {};
  }

  uint64_t& PeakOf(Activity activity) { return peaks_[static_cast<size_t>(activity)]; }
  void Raise(Activity activity, uint64_t bytes) {
    PeakOf(activity) = std::max(PeakOf(activity), bytes);
  }

  std::array<uint64_t, static_cast<size_t>(Activity::kSaving) + 1> peaks_{};
  // These three are about the allocations that have not been counted for an activity yet.
  Activity activity_;
  bool is_known_ = false;  // A call has shown it. Otherwise it is presumed.
  uint64_t open_peak_ = 0;
  Call call_;  // is empty once the call has returned
};

}  // namespace rankmem
