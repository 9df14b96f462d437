#include "aggregator/diagnose/failures/rest_of_step.h"

#include <algorithm>
#include <span>

namespace rankmem::diagnose {
namespace {

using Changes = std::span<const Trace::Change>;

constexpr size_t kMaxPasses = 64;

Changes StepAt(const Trace& trace, size_t number) {
  const std::vector<size_t>& starts = trace.step_starts;
  const size_t end = number + 1 < starts.size() ? starts[number + 1] : trace.changes.size();
  return Changes(trace.changes).subspan(starts[number], end - starts[number]);
}

// Blocks are numbered in the order of their allocation.
uint32_t FirstBlockOf(Changes step) {
  const auto first = std::ranges::find_if(step, &Trace::Change::adds);
  return first == step.end() ? UINT32_MAX : first->block;
}

// Such memory is made in the first steps, and is not made again.
bool IsState(const Trace::Block& block) {
  return block.category == Category::kParameter || block.category == Category::kBuffer ||
         block.category == Category::kOptimizerState || block.category == Category::kCommunication;
}

struct TrainingBytes {
  uint64_t at_peak = 0;
  uint64_t at_end = 0;
};

// Counts what the model, backward and the optimizer allocate in the step, apart from their state.
TrainingBytes TrainingBytesOf(const Trace& trace, Changes step, const SiteTraitsTable& traits) {
  const uint32_t first_block = FirstBlockOf(step);
  TrainingBytes bytes;
  for (const Trace::Change change : step) {
    const Trace::Block& block = trace.blocks[change.block];
    if (change.block < first_block || IsState(block) || !traits[block.site].in_training()) continue;
    bytes.at_end += change.adds ? block.bytes : -block.bytes;
    bytes.at_peak = std::max(bytes.at_peak, bytes.at_end);
  }
  return bytes;
}

class Predictor {
 public:
  Predictor(const FailedStep& failed, SiteId request, const SiteTraitsTable& traits)
      : failure_(failed.failure), trace_(failed.trace), request_(request), traits_(traits) {}

  std::optional<PredictedPeak> Predict() const {
    const Changes now = StepAt(trace_, trace_.step_starts.size() - 1);
    const auto is_request = [&](Trace::Change change) {
      return change.adds && trace_.blocks[change.block].site == request_;
    };
    const auto made_before = std::ranges::count_if(now, is_request);
    std::optional<PredictedPeak> peak;
    for (size_t number = trace_.step_starts.size() - 1; number-- > 0;) {
      const Changes step = StepAt(trace_, number);
      auto to_skip = made_before;
      const auto same = std::ranges::find_if(
          step, [&](Trace::Change change) { return is_request(change) && to_skip-- == 0; });
      if (same == step.end()) continue;
      const PredictedPeak next = Follow(step, same - step.begin() + 1, now);
      if (!peak) peak = next;
      // Any of the last passes may be the one that this one resembles.
      peak->low_bytes = std::min(peak->low_bytes, next.low_bytes);
      peak->high_bytes = std::max(peak->high_bytes, next.high_bytes);
      if (!trace_.steps_may_be_passes || number + kMaxPasses < trace_.step_starts.size()) break;
    }
    return peak;
  }

 private:
  bool DependsOnBatch(const Trace::Block& block) const {
    return !IsState(block) && block.category != Category::kGradient &&
           !traits_[block.site].in_optimizer;
  }

  // Returns by how much the change raises the memory in use.
  double BytesOf(Trace::Change change) const {
    const auto bytes = static_cast<double>(trace_.blocks[change.block].bytes);
    return change.adds ? bytes : -bytes;
  }

  // Returns what the beginning of a step has left of its own tensors that depend on the batch.
  double BatchBytesAfter(Changes beginning) const {
    const uint32_t first_block = FirstBlockOf(beginning);
    double bytes = 0;
    for (const Trace::Change change : beginning) {
      if (change.block >= first_block && DependsOnBatch(trace_.blocks[change.block]))
        bytes += BytesOf(change);
    }
    return bytes;
  }

  uint64_t PeakOfRest(Changes step, size_t done, double scale) const {
    const uint32_t first_block = FirstBlockOf(step);
    double bytes =
        static_cast<double>(failure_.live_bytes()) + static_cast<double>(failure_.bytes());
    double peak_bytes = bytes;
    for (const Trace::Change change : step.subspan(done)) {
      const Trace::Block& block = trace_.blocks[change.block];
      if (block.live && IsState(block)) continue;
      bytes += BytesOf(change) * (change.block >= first_block && DependsOnBatch(block) ? scale : 1);
      peak_bytes = std::max(peak_bytes, bytes);
    }
    return static_cast<uint64_t>(std::min(peak_bytes, 0x1p62));
  }

  // The scale is estimated twice: from all tensors so far, and from the request alone. They differ
  // where sizes grow with the square of the length, as in attention.
  PredictedPeak Follow(Changes step, size_t done, Changes now) const {
    const Trace::Block& same = trace_.blocks[step[done - 1].block];
    const auto ratio = [](double bytes, double before) { return before > 0 ? bytes / before : 1; };
    const double request_bytes = DependsOnBatch(same) ? static_cast<double>(failure_.bytes()) : 0;
    const double of_all =
        ratio(BatchBytesAfter(now) + request_bytes, BatchBytesAfter(step.first(done)));
    const double of_request =
        DependsOnBatch(same) ? ratio(request_bytes, static_cast<double>(same.bytes)) : of_all;
    const uint64_t one = PeakOfRest(step, done, of_all);
    const uint64_t other = PeakOfRest(step, done, of_request);
    return {std::min(one, other), std::max(one, other), std::min(of_all, of_request)};
  }

  const v1::FailedAllocation& failure_;
  const Trace& trace_;
  SiteId request_;
  const SiteTraitsTable& traits_;
};

}  // namespace

std::optional<PredictedPeak> PredictPeak(const FailedStep& failed, const SiteTraitsTable& traits) {
  if (!failed.request || failed.trace.step_starts.empty()) return std::nullopt;
  return Predictor(failed, *failed.request, traits).Predict();
}

uint64_t TrainingStillToCome(const FailedStep& failed, const SiteTraitsTable& traits) {
  const Trace& trace = failed.trace;
  const size_t steps = trace.step_starts.size();
  if (steps < 2) return 0;
  const uint64_t before_bytes = TrainingBytesOf(trace, StepAt(trace, steps - 2), traits).at_peak;
  const uint64_t now_bytes = TrainingBytesOf(trace, StepAt(trace, steps - 1), traits).at_end;
  return before_bytes - std::min(before_bytes, now_bytes);
}

}  // namespace rankmem::diagnose
