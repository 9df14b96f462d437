#include "aggregator/diagnose/epochs.h"

#include <fmt/format.h>

#include <algorithm>

namespace rankmem::diagnose {
namespace {

constexpr uint64_t kStepsOfARise = 16;
// Shorter rises are those of a window for logging. This counts in `growth_steps`.
constexpr double kMinEpochLength = 2;

std::optional<uint64_t> ReadFigure(Evidence& evidence, const TimeSeries& series, uint64_t step,
                                   FigureOfStep figure) {
  const auto rows = evidence.Steps({.first_step = step,
                                    .last_step = step,
                                    .rank = series.rank,
                                    .devices = {series.device, series.device}});
  if (step < kFirstSteadyStep || rows.empty() || !rows[0].summary.finished() ||
      !rows[0].summary.complete())
    return std::nullopt;
  return figure(rows[0].summary);
}

// Follows a rise in one direction, with strides that first double and then halve. No stride is
// longer than the way so far, so none can skip a whole epoch.
uint64_t EndOfRise(Evidence& evidence, const TimeSeries& series, Level at, bool forwards,
                   FigureOfStep figure) {
  const auto advance = [&](uint64_t stride) {
    if (!forwards && stride > at.step) return false;
    const uint64_t step = forwards ? at.step + stride : at.step - stride;
    const std::optional<uint64_t> value = ReadFigure(evidence, series, step, figure);
    if (!value || (forwards ? *value < at.value : *value > at.value)) return false;
    at = {step, *value};
    return true;
  };
  uint64_t stride = 1;
  while (advance(stride)) stride *= 2;
  for (stride /= 2; stride > 0; stride /= 2) advance(stride);
  return at.step;
}

}  // namespace

std::vector<Level> ReadLevels(Evidence& evidence, const TimeSeries& series, uint64_t first,
                              uint64_t last, FigureOfStep figure) {
  std::vector<Level> levels;
  const uint64_t strides = std::clamp<uint64_t>(last - first, 1, kStepsOfARise);
  for (uint64_t i = 0; i <= std::min(strides, last - first); ++i) {
    const uint64_t step = first + (last - first) * i / strides;
    if (const auto value = ReadFigure(evidence, series, step, figure))
      levels.push_back({step, *value});
  }
  return levels;
}

std::vector<Level> ReadRise(Evidence& evidence, const TimeSeries& series, uint64_t step,
                            FigureOfStep figure) {
  const std::optional<uint64_t> value = ReadFigure(evidence, series, step, figure);
  if (!value) return {};
  return ReadLevels(evidence, series, EndOfRise(evidence, series, {step, *value}, false, figure),
                    EndOfRise(evidence, series, {step, *value}, true, figure), figure);
}

bool IsWithinAnEpoch(const Evidence& evidence, const TimeSeries& series,
                     std::span<const Level> rise) {
  return !rise.empty() &&
         static_cast<double>(rise.back().step - rise.front().step) >=
             kMinEpochLength * evidence.thresholds().growth_steps() &&
         (rise.front().step > series.steady().front().step ||
          rise.back().step < series.steady().back().step);
}

std::string DescribeEpoch(std::span<const Level> rise) {
  return fmt::format(
      "That went on from step {} to step {}. The memory is given back now and then, as at the end "
      "of an epoch, so a longer epoch needs more.",
      rise.front().step, rise.back().step);
}

}  // namespace rankmem::diagnose
