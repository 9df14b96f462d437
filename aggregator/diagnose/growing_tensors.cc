#include "aggregator/diagnose/growing_tensors.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <map>
#include <set>

#include "aggregator/diagnose/growth.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

// LiveAtStepEnd lists the allocations that are live at the end of one step.
struct LiveAtStepEnd {
  uint64_t step = 0;
  std::vector<PeakPart> parts;
};

// LineIds gives each line of code a number. A site without a line, as in a C++ program, counts as a
// line of its own.
class LineIds {
 public:
  explicit LineIds(const SiteTable& sites) : sites_(sites) {}

  size_t Of(SiteId site) {
    const auto [entry, is_new] = by_site_.try_emplace(site);
    if (is_new) {
      const Frame frame = Locate(sites_, site).frame;
      const auto place = std::pair(frame.file, frame.file.empty() ? site : frame.line);
      entry->second = by_place_.try_emplace(place, by_place_.size()).first->second;
    }
    return entry->second;
  }

 private:
  const SiteTable& sites_;
  absl::flat_hash_map<SiteId, size_t> by_site_;
  std::map<std::pair<std::string_view, uint32_t>, size_t> by_place_;
};

struct LineHistory {
  std::vector<Level> bytes;
  std::vector<Level> counts;
  bool concatenates = false;
};

std::vector<LiveAtStepEnd> ReadLiveAtStepEnds(Evidence& evidence, const TimeSeries& series,
                                              std::span<const Point> points) {
  std::vector<LiveAtStepEnd> all;
  for (const Point& point : points) {
    if (auto parts = evidence.PartsAtEnd(series.rank, series.device, point.step))
      all.push_back({point.step, *std::move(parts)});
  }
  return all;
}

std::map<size_t, LineHistory> HistoriesOf(std::span<const LiveAtStepEnd> all,
                                          const SiteTable& sites, LineIds& lines) {
  const std::vector<Level> zeros = LevelsOf(all, [](const LiveAtStepEnd&) { return uint64_t{0}; });
  std::map<size_t, LineHistory> histories;
  for (size_t i = 0; i < all.size(); ++i) {
    for (const PeakPart& part : all[i].parts) {
      LineHistory& history = histories[lines.Of(part.site)];
      if (history.bytes.empty()) history.bytes = history.counts = zeros;
      history.bytes[i].value += part.bytes;
      history.counts[i].value += part.count;
      const std::string_view op = sites[part.op == 0 ? part.site : part.op].name;
      history.concatenates |=
          op.ends_with("cat") || op.ends_with("stack") || op.ends_with("concatenate");
    }
  }
  return histories;
}

// Returns the growth in bytes. It goes by the number of tensors where it can, since their sizes may
// vary.
std::optional<Growth> GrowthOf(const LineHistory& history, GrowthRule rule) {
  const std::optional<Growth> more = FindGrowth(history.counts, rule);
  if (!more) return history.concatenates ? FindGrowth(history.bytes, rule) : std::nullopt;
  const uint64_t last = history.bytes.back().value;
  const uint64_t bytes = last - std::min(last, history.bytes.front().value);
  return Growth{more->first_step, bytes,
                more->per_step * static_cast<double>(bytes) / static_cast<double>(more->amount)};
}

// Returns the growth of a line that has gained tensors in each of the last three steps or, in a run
// of three steps, in both of the last two.
std::optional<Growth> GrowthAtEndOf(const LineHistory& history) {
  const std::vector<Level>& levels = history.concatenates ? history.bytes : history.counts;
  size_t first = levels.size() - 1;
  while (first > 0 && levels[first - 1].value < levels[first].value) --first;
  const Level& from = history.bytes[first];
  const Level& to = history.bytes.back();
  if (levels.size() - first < std::clamp<size_t>(levels.size(), 3, 4) || to.value <= from.value)
    return std::nullopt;
  return Growth{
      levels[first + 1].step, to.value - from.value,
      static_cast<double>(to.value - from.value) / static_cast<double>(to.step - from.step)};
}

GrowingTensors CollectGrowing(
    const Evidence& evidence, std::vector<LiveAtStepEnd> all,
    absl::FunctionRef<std::optional<Growth>(const LineHistory&)> growth_of) {
  LineIds lines(evidence.sites());
  GrowingTensors leaked;
  std::set<size_t> growing;
  for (const auto& [line, history] : HistoriesOf(all, evidence.sites(), lines)) {
    const std::optional<Growth> growth = growth_of(history);
    if (!growth) continue;
    growing.insert(line);
    leaked.bytes += growth->amount;
    leaked.bytes_per_step += growth->per_step;
    leaked.first_step = std::min(leaked.first_step, growth->first_step);
  }
  if (growing.empty()) return leaked;

  for (LiveAtStepEnd* live : {&all.front(), &all.back()}) {
    std::erase_if(live->parts,
                  [&](const PeakPart& part) { return !growing.contains(lines.Of(part.site)); });
  }
  leaked.sites = query::ExcessBySite(query::GroupBySite(all.back().parts, evidence.sites()),
                                     query::GroupBySite(all.front().parts, evidence.sites()));
  leaked.sites_in_model = std::ranges::count_if(all.back().parts, [&](const PeakPart& part) {
    return evidence.traits()[part.site].in_model && part.count >= 3;
  });
  return leaked;
}

}  // namespace

GrowingTensors FindGrowingTensors(Evidence& evidence, const TimeSeries& series) {
  return CollectGrowing(evidence, ReadLiveAtStepEnds(evidence, series, series.steady()),
                        [&](const LineHistory& history) {
                          return GrowthOf(history, {evidence.thresholds().growth_steps()});
                        });
}

GrowingTensors FindTensorsGrowingUntil(Evidence& evidence, const TimeSeries& series,
                                       uint64_t step) {
  const std::span<const Point> before(
      series.points.begin(), std::ranges::lower_bound(series.points, step, {}, &Point::step));
  return CollectGrowing(evidence, ReadLiveAtStepEnds(evidence, series, before), GrowthAtEndOf);
}

}  // namespace rankmem::diagnose
