// This file finds the cause of a request that torch's allocator could not serve. It compares what
// the whole step needs with the room that each remedy would give it.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/diagnose/failures/causes.h"
#include "aggregator/diagnose/failures/expandable_segments.h"
#include "aggregator/diagnose/failures/rest_of_step.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

// Where the rest of the step is not known, a remedy must leave this share of the memory to spare.
constexpr double kMarginIfUnknown = 0.1;
// Where it is predicted, this share allows for the error of the prediction.
constexpr double kMarginIfPredicted = 0.01;
// A model's first step may need any multiple of what it has so far. Other processes are then the
// cause only if they hold this share of the GPU.
constexpr double kLargeShareOfGpu = 0.25;
// From this factor on, a batch is clearly larger than one that has fitted.
constexpr double kLargerBatch = 1.1;

// Sizes are doubles here, so that no difference wraps around.
class RequestJudge {
 public:
  RequestJudge(const Evidence& evidence, const FailedStep& failed, const Holdings& holdings)
      : evidence_(evidence),
        failed_(failed),
        holdings_(holdings),
        peak_(PredictPeak(failed, evidence.traits())),
        cache_(static_cast<double>(holdings.cache_bytes)),
        low_(static_cast<double>(holdings.active_bytes) +
             static_cast<double>(failed.failure.bytes())),
        high_(low_) {
    const double rounding = static_cast<double>(holdings.active_bytes) -
                            static_cast<double>(failed.failure.live_bytes());
    if (peak_) {
      low_ = std::max(low_, static_cast<double>(peak_->low_bytes) + rounding);
      high_ = std::max(low_, static_cast<double>(peak_->high_bytes) + rounding);
    } else {
      high_ += static_cast<double>(TrainingStillToCome(failed, evidence.traits()));
    }
    if (low_ <= Room() && !failed.failure.reading().expandable_segments()) {
      const ExpandableNeed need =
          ReplayWithExpandableSegments(failed.trace, failed.failure.bytes());
      // The trace ends with the request, and the rest of the step may need more.
      const auto with_overhead = [&](double bytes) {
        return std::max(static_cast<double>(need.reserved_bytes),
                        bytes + std::max(static_cast<double>(need.overhead_bytes) - rounding, 0.0));
      };
      with_expandable_ = {with_overhead(low_), with_overhead(high_)};
    }
  }

  Cause Judge(const std::optional<v1::Finding>& leak) const {
    const double leaked = leak ? static_cast<double>(leak->bytes()) : 0;
    const auto others = static_cast<double>(holdings_.others_bytes.value_or(0));
    const bool fragmented = IsFragmented();
    // Against a leak, joining the free blocks only puts the failure off, unless they are far
    // larger and something else has split them.
    if (leak && Fits(high_ - leaked, Room()) &&
        (!fragmented || leaked >= Room() - high_ || SplitsTheCache(*leak)))
      return CauseIsLeak(*leak);
    if (WouldHelp(others) && (!fragmented || others > cache_)) return OtherProcesses(others);
    if (fragmented) return Fragmentation();
    if (MayHelp(others)) return OtherProcessesOrCapacity();
    if (MayHelp(static_cast<double>(holdings_.unattributed_bytes()))) {
      return {"",
              "The driver does not say which process held what, as is usual in a container. "
              "Another process may have taken the memory, or the job may need too much.",
              AdviceOnUnattributedMemory()};
    }
    return MayFit(low_, Room()) && ExpandableSegmentsMayHelp() ? FragmentationOrCapacity()
                                                               : Capacity();
  }

 private:
  static std::string Text(double bytes) {
    return Bytes(static_cast<uint64_t>(std::clamp(bytes, 0.0, 0x1p63)));
  }

  // Returns the limit of `set_per_process_memory_fraction`. Where that is not recorded, a GPU that
  // had room for the request shows that there was one.
  std::optional<double> Limit() const {
    const v1::FailedAllocation& failure = failed_.failure;
    if (failure.reading().has_limit_bytes()) return failure.reading().limit_bytes();
    if (failure.reading().has_capacity_bytes() ||
        holdings_.free_bytes.value_or(0) <
            std::max(failure.bytes(), kLargeSegmentBytes) + kSmallSegmentBytes)
      return std::nullopt;
    return static_cast<double>(holdings_.active_bytes) + cache_;
  }

  double PrivateFree() const {
    return failed_.layout ? static_cast<double>(failed_.layout->private_free_bytes) : 0;
  }

  double RoomWithoutLimit() const {
    return static_cast<double>(holdings_.active_bytes) + cache_ +
           static_cast<double>(holdings_.free_bytes.value_or(0));
  }

  // Returns what the rank's tensors could have, if the GPU had `more` free.
  double Room(double more = 0) const {
    const double room = RoomWithoutLimit() + more;
    return std::min(room, Limit().value_or(room)) - PrivateFree();
  }

  bool Fits(double need, double room) const {
    return need <= room * (1 - (peak_ ? kMarginIfPredicted : kMarginIfUnknown));
  }

  bool MayFit(double need, double room) const {
    return need <= room * (1 - (MayNeedFarMore() ? kMarginIfUnknown : kMarginIfPredicted));
  }

  bool AddsRoom(double more) const { return Room(more) - Room() > kMarginIfPredicted * Room(); }
  bool WouldHelp(double more) const { return AddsRoom(more) && Fits(high_, Room(more)); }
  bool MayHelp(double more) const { return AddsRoom(more) && MayFit(low_, Room(more)); }

  bool SplitsTheCache(const v1::Finding& leak) const {
    return !failed_.splitting_sites.empty() &&
           std::ranges::any_of(leak.sites(), [&](const v1::Site& site) {
             return IsSameLine(site, failed_.splitting_sites[0]);
           });
  }

  // A forward pass goes on to allocate, and is followed by backward and the optimizer.
  bool MayNeedFarMore() const {
    return !peak_ && (!failed_.request || evidence_.traits()[*failed_.request].in_training());
  }

  bool ExpandableSegmentsSuffice() const {
    return with_expandable_ && with_expandable_->high <= Room() * (1 - kMarginIfPredicted);
  }

  bool ExpandableSegmentsMayHelp() const {
    return with_expandable_ && with_expandable_->low <= Room() * (1 - kMarginIfPredicted);
  }

  bool IsFragmented() const {
    if (MayNeedFarMore()) return false;
    return high_ <= Room() * (1 - kMarginIfUnknown) || (peak_ && ExpandableSegmentsSuffice());
  }

  std::string DescribeNeed() const {
    if (!peak_) {
      return fmt::format("With this request the tensors needed {}, and had room for {}.",
                         Text(low_), Text(Room()));
    }
    return fmt::format(
        "Judging by an earlier step, this one's tensors needed {}, and had room for {}.",
        high_ - low_ < kMarginIfPredicted * low_ ? "about " + Text(high_)
                                                 : fmt::format("{} to {}", Text(low_), Text(high_)),
        Text(Room()));
  }

  std::string DescribeFreeBlocks() const {
    if (!failed_.layout) return "No free block was large enough.";
    return fmt::format("The cache was split into {}, of which the largest had {}.",
                       Count(failed_.layout->free_blocks, "free block"),
                       Bytes(failed_.layout->largest_free_bytes));
  }

  const char* DescribeDoubt() const {
    return peak_ ? "So the step may or may not fit"
                 : "No earlier step shows how much more the rest of this one needs, so it may not "
                   "fit even";
  }

  std::string AdviceOnSize() const {
    if (!peak_ || peak_->scale < kLargerBatch) return AdviceOnCapacity(evidence_, failed_);
    return fmt::format("This step's activations were {:.1f} times those of an earlier one. {}",
                       peak_->scale, AdviceOnLargerBatch(evidence_, failed_));
  }

  Cause OtherProcesses(double others) const {
    if (MayNeedFarMore() &&
        others < kLargeShareOfGpu * static_cast<double>(holdings_.capacity_bytes.value_or(0))) {
      return OtherProcessesOrCapacity();
    }
    return {"other_process",
            fmt::format("{} Without the other processes there was room for {}.", DescribeNeed(),
                        Text(Room(others))),
            AdviceOnOtherProcesses(evidence_, failed_)};
  }

  Cause OtherProcessesOrCapacity() const {
    return {"", fmt::format("{} {} without the other processes.", DescribeNeed(), DescribeDoubt()),
            fmt::format("{} If it fails on a free GPU too, the job itself needs too much. {}",
                        AdviceOnOtherProcesses(evidence_, failed_), AdviceOnSize())};
  }

  Cause Fragmentation() const {
    std::string advice = kAdviceOnExpandableSegments;
    if (!ExpandableSegmentsSuffice()) {
      advice = fmt::format(
          "Allocate the tensors from the first listed lines together, before the short-lived "
          "tensors that now lie between them, or free them before this request. {}",
          with_expandable_ ? "Expandable segments would not help, since too few of their 20 MiB "
                             "pages would be wholly free."
                           : "The allocator already uses expandable segments.");
    }
    return {"fragmentation", fmt::format("{} {}", DescribeFreeBlocks(), DescribeNeed()), advice,
            failed_.splitting_sites};
  }

  Cause FragmentationOrCapacity() const {
    return {
        "",
        fmt::format("{} {} {} without fragmentation.", DescribeFreeBlocks(), DescribeNeed(),
                    DescribeDoubt()),
        fmt::format("Run the job once with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. If "
                    "it fails again, the tensors are too large. {}",
                    AdviceOnSize()),
        failed_.splitting_sites};
  }

  Cause Capacity() const {
    Cause cause{"capacity", DescribeNeed(), AdviceOnSize()};
    if (low_ <= Room()) {
      cause.reasons += MayNeedFarMore() ? " That leaves too little for the rest of the step."
                                        : " That leaves too little to spare for any allocator.";
    }
    if (PrivateFree() > 0) {
      cause.reasons += fmt::format(
          " {} of the cache was in private pools, such as those of CUDA graphs, which serve no "
          "other request.",
          Text(PrivateFree()));
    }
    if (const std::optional<double> limit = Limit(); limit && *limit < RoomWithoutLimit()) {
      cause.reasons += " A limit on the process kept the allocator from using all of the GPU.";
      if (Fits(high_, RoomWithoutLimit() - PrivateFree())) {
        cause.advice = fmt::format(
            "Raise the limit that torch.cuda.set_per_process_memory_fraction has set, or use less "
            "memory. {}",
            cause.advice);
      }
    }
    return cause;
  }

  const Evidence& evidence_;
  const FailedStep& failed_;
  const Holdings& holdings_;
  std::optional<PredictedPeak> peak_;
  double cache_;
  // The step needs between these two for its blocks, as far as it is known.
  double low_;
  double high_;
  // It would reserve this with expandable segments. Absent if it has them, or cannot fit anyway.
  struct Bounds {
    double low;
    double high;
  };
  std::optional<Bounds> with_expandable_;
};

}  // namespace

Cause CauseIsLeak(const v1::Finding& leak) {
  const std::string held = leak.has_bytes_per_step() ? fmt::format("had grown by {} per step, to",
                                                                   Bytes(leak.bytes_per_step()))
                                                     : "held";
  return {"leak",
          fmt::format("Tensors that are not freed {} {}. Without them there would have been room.",
                      held, Bytes(leak.bytes())),
          leak.advice(),
          {leak.sites().begin(), leak.sites().end()}};
}

Cause CauseOfFailedRequest(const Evidence& evidence, const FailedStep& failed,
                           const Holdings& holdings, const std::optional<v1::Finding>& leak) {
  if (failed.failure.has_reserved_bytes() || failed.failure.has_device_free_bytes())
    return RequestJudge(evidence, failed, holdings).Judge(leak);
  // This allocator has no cache, and does not say how much there was.
  if (leak && leak->bytes() >= failed.failure.bytes()) return CauseIsLeak(*leak);
  return {"capacity", "Too little memory was available.", AdviceOnCapacity(evidence, failed)};
}

}  // namespace rankmem::diagnose
