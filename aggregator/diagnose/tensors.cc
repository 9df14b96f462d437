#include "aggregator/diagnose/tensors.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "aggregator/model/largest.h"
#include "aggregator/model/type_and_shape.h"
#include "aggregator/query/layouts.h"
#include "aggregator/query/tensor_list.h"

namespace rankmem::diagnose {
namespace {

constexpr size_t kMaxTensorsOfAFinding = 5;

// Returns the step that shows the finding best: of its ranks, the one that has failed or is
// fullest. Memory that grows is looked for in the last finished step, which has the most of it.
std::optional<history::StepRecord> StepToLookAt(Evidence& evidence, const v1::Finding& finding) {
  const auto is_affected = [&](uint32_t rank, Device device) {
    return std::ranges::binary_search(finding.ranks(), rank) &&
           DeviceName(device) == finding.device();
  };
  const auto series = std::ranges::find_if(evidence.all_series(), [&](const TimeSeries& each) {
    return is_affected(each.rank, each.device);
  });
  if (series == evidence.all_series().end()) return std::nullopt;
  const bool grows = finding.has_bytes_per_step() && !finding.has_failed_allocation();
  const uint64_t step = finding.has_step() && !grows ? finding.step() : series->latest.step();
  std::vector<history::StepRecord> rows = evidence.Steps(
      {.first_step = step, .last_step = step, .devices = {series->device, series->device}});
  std::erase_if(rows, [&](const auto& row) { return !is_affected(row.key.rank, row.device); });
  if (rows.empty()) return std::nullopt;
  return std::ranges::max(rows, {}, [](const history::StepRecord& row) {
    return std::pair(row.summary.has_failed_allocation(), row.summary.peak_bytes());
  });
}

// Returns what is live at the finding's failure, at the end of the step if its memory grows, and
// otherwise at the step's peak. Precondition: there is a chunk.
std::vector<Allocation> LiveWhenItMatters(const v1::Finding& finding,
                                          const std::vector<Chunk>& chunks, Device device,
                                          const SiteTable& sites) {
  const auto is_its_failure = [&](const Event& event) {
    return event.kind == v1::EVENT_KIND_FAIL && finding.has_failed_allocation() &&
           Locate(sites, event.subject).frame.line == finding.failed_allocation().line();
  };
  for (const Chunk& chunk : std::views::reverse(chunks)) {
    for (size_t end = chunk.events.size(); end > 0; --end) {
      if (is_its_failure(chunk.events[end - 1])) return query::LargestLive(chunk, end, device);
    }
  }
  if (finding.has_bytes_per_step())
    return query::LargestLive(chunks.back(), chunks.back().events.size(), device);
  const query::StepMoment peak = query::FindHighestMoment(chunks, device);
  return query::LargestLive(chunks[peak.chunk], peak.events_before, device);
}

using LinePositions = std::map<query::LineKey, size_t>;

// A failure lists the sites of its cause first, and then all else that was live. If that cause is a
// finding of its own, such as a leak, only its lines count.
LinePositions LinesThatMatter(const v1::Finding& finding, const std::vector<v1::Finding>& all) {
  const query::LineKey first = query::LineKeyOf(finding.sites(0));
  const auto cause = std::ranges::find_if(all, [&](const v1::Finding& other) {
    return finding.has_failed_allocation() && !other.has_failed_allocation() &&
           std::ranges::any_of(other.sites(), [&](const v1::Site& site) {
             return query::LineKeyOf(site) == first;
           });
  });
  LinePositions positions;
  for (const v1::Site& site : (cause == all.end() ? finding : *cause).sites())
    positions.try_emplace(query::LineKeyOf(site), positions.size());
  return positions;
}

// `allocations` are sorted by size, largest first.
void AddLargest(const std::vector<Allocation>& allocations, const LinePositions& positions,
                const query::TracedShapes& traced, const SiteTable& sites, v1::Finding& finding) {
  // A leak has many allocations from few sites, so each site is looked up once.
  absl::flat_hash_map<std::pair<SiteId, Category>, std::optional<size_t>> positions_by_site;
  std::map<std::pair<size_t, uint64_t>, v1::Tensor*> listed;  // by line and size
  for (const Allocation& a : allocations) {
    auto [entry, is_new] = positions_by_site.try_emplace({a.site, a.category});
    std::optional<size_t>& position = entry->second;
    if (is_new) {
      const auto found = positions.find(query::LineKeyOf(a, sites));
      if (found != positions.end()) position = found->second;
    }
    if (!position) continue;
    const auto alike = listed.find({*position, a.bytes});
    if (alike == listed.end()) {
      if (listed.size() == kMaxTensorsOfAFinding) return;
      v1::Tensor* tensor = listed[{*position, a.bytes}] = finding.add_tensors();
      *tensor = query::DescribeTensor(a, traced.Of(a), sites);
    } else if (v1::Tensor& example = *alike->second;
               a.shape != 0 && (example.dtype().empty() || example.has_shape_from_step())) {
      example = query::DescribeTensor(a, traced.Of(a), sites);  // Its shape is exact.
    }
  }
}

std::string ShapeInWords(const query::Shape& shape, const SiteTable& sites) {
  v1::Tensor tensor;
  query::SetShape(shape, sites, tensor);
  return TypeAndShape(tensor);
}

// The batch is the largest input that is made outside the model, and is larger than usual.
void NameTheBatch(const Evidence& evidence, const std::vector<Allocation>& allocations,
                  const query::TracedShapes& traced, v1::Finding& spike) {
  std::set<SiteId> tried;
  for (const Allocation& a : allocations) {
    if (a.category != Category::kInput || evidence.traits()[a.site].in_training() || a.shape == 0 ||
        !tried.insert(a.site).second)
      continue;
    const std::optional<Allocation> usual = traced.UsualAt(a.site, spike.step());
    if (!usual || usual->bytes >= a.bytes) continue;
    *spike.mutable_summary() += fmt::format(" The batch was {}, where a usual one is {}.",
                                            ShapeInWords({a.shape}, evidence.sites()),
                                            ShapeInWords({usual->shape}, evidence.sites()));
    return;
  }
}

query::TracedShapes ShapesNear(Evidence& evidence, const history::StepKey& key) {
  query::TracedShapes traced;
  for (const uint64_t step : query::NearestSteps(evidence.TracedSteps(), key.step)) {
    for (const Chunk& chunk : evidence.GroupedChunks(key.rank, step)) traced.Add(chunk);
  }
  return traced;
}

}  // namespace

void AddTensors(Evidence& evidence, std::vector<v1::Finding>& findings) {
  std::map<uint32_t, query::TracedShapes> shapes_by_rank;
  for (v1::Finding& finding : findings) {
    if (finding.sites().empty() || !finding.tensors().empty()) continue;
    const std::optional<history::StepRecord> row = StepToLookAt(evidence, finding);
    if (!row) continue;
    const std::vector<Chunk> chunks = evidence.Chunks(row->key.rank, row->key.step);
    if (chunks.empty()) continue;
    const auto [entry, is_new] = shapes_by_rank.try_emplace(row->key.rank);
    query::TracedShapes& traced = entry->second;
    if (is_new) traced = ShapesNear(evidence, row->key);

    const std::vector<Allocation> live =
        LiveWhenItMatters(finding, chunks, row->device, evidence.sites());
    AddLargest(live, LinesThatMatter(finding, findings), traced, evidence.sites(), finding);
    if (finding.kind() == "spike" && finding.cause() == "long_batch")
      NameTheBatch(evidence, live, traced, finding);
  }
}

}  // namespace rankmem::diagnose
