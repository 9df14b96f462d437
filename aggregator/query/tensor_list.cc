#include "aggregator/query/tensor_list.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "aggregator/model/flat_buffers.h"
#include "aggregator/model/largest.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/query/activity_peak.h"
#include "aggregator/query/attribution.h"
#include "aggregator/query/selection.h"

namespace rankmem::query {
namespace {

absl::StatusOr<TracedShapes> ReadTracedShapes(history::Reader& history, history::StepKey key,
                                              const SiteTable& sites) {
  constexpr size_t kMaxTracedSteps = 100'000;
  RANKMEM_ASSIGN_OR_RETURN(auto traced, history.LatestTracedSteps(key.attempt, kMaxTracedSteps));
  TracedShapes shapes;
  for (const uint64_t step : NearestSteps(std::move(traced), key.step)) {
    const auto chunks = history.ReadGroupedChunks({key.attempt, step, key.rank}, sites.size());
    if (absl::IsResourceExhausted(chunks.status())) continue;
    RANKMEM_RETURN_IF_ERROR(chunks.status());
    for (const Chunk& chunk : *chunks) shapes.Add(chunk);
  }
  return shapes;
}

absl::Status MissingEventsError(const history::StepKey& key) {
  return absl::NotFoundError(fmt::format(
      "the events of step {} of rank {} have been deleted to save disk space, or never arrived, so "
      "its tensors are not known; try `--by site` or `--by category`, which are kept longer, or a "
      "later --step",
      key.step, key.rank));
}

}  // namespace

v1::Tensor DescribeTensor(const Allocation& allocation, const Shape& shape,
                          const SiteTable& sites) {
  v1::Tensor tensor;
  v1::Site& site = *tensor.mutable_site() = DescribePart(
      {allocation.site, allocation.tensor, allocation.op, allocation.category, allocation.bytes, 1},
      sites);
  tensor.set_bytes(allocation.bytes);
  tensor.set_category(site.category());
  tensor.set_name(NameOfTensor(sites, allocation.tensor));
  if (tensor.name().empty()) tensor.set_name(site.module().empty() ? site.tag() : site.module());
  SetShape(shape, sites, tensor);
  for (SiteId frame = allocation.site; frame != 0; frame = sites[frame].parent) {
    if (sites[frame].kind == v1::FRAME_KIND_PYTHON)
      *tensor.add_stack() = StackFrameOf(sites[frame]);
  }
  std::reverse(tensor.mutable_stack()->pointer_begin(), tensor.mutable_stack()->pointer_end());
  return tensor;
}

StepMoment FindHighestMoment(std::span<const Chunk> chunks, Device device) {
  StepMoment highest;
  for (size_t index = 0; index < chunks.size(); ++index) {
    const Chunk& chunk = chunks[index];
    const auto bytes_of = [&](const Allocation& a) { return a.device == device ? a.bytes : 0; };
    StepMoment now{.chunk = index};
    for (const Allocation& a : std::span(chunk.allocations).first(chunk.carried))
      now.bytes += bytes_of(a);
    if (now.bytes > highest.bytes) highest = now;
    for (const Event& event : chunk.events) {
      ++now.events_before;
      if (event.adds()) now.bytes += bytes_of(chunk.allocations[event.subject]);
      if (event.frees()) now.bytes -= bytes_of(chunk.allocations[event.subject]);
      if (now.bytes > highest.bytes) highest = now;
    }
  }
  return highest;
}

std::vector<Allocation> LargestLive(const Chunk& chunk, size_t events, Device device) {
  const std::vector<uint8_t> live = LiveAfter(chunk, events);
  std::vector<Allocation> allocations;
  for (size_t index = 0; index < live.size(); ++index) {
    if (live[index] != 0 && chunk.allocations[index].device == device)
      allocations.push_back(chunk.allocations[index]);
  }
  return Largest(std::move(allocations), &Allocation::bytes);
}

TensorList::TensorList(SiteTable sites, std::vector<Allocation> allocations,
                       const TracedShapes& traced)
    : sites_(std::move(sites)), allocations_(std::move(allocations)) {
  shapes_.reserve(size());
  for (const Allocation& allocation : allocations_) shapes_.push_back(traced.Of(allocation));
}

size_t TensorList::memory_bytes() const {
  // The table has each frame in a list, and again in an index that is partly empty.
  return 3 * sizeof(Frame) * sites_.size() + sizeof(Allocation) * allocations_.capacity() +
         sizeof(Shape) * shapes_.capacity();
}

uint64_t TensorList::Hash() const {
  uint64_t hash = 0;
  for (size_t index = 0; index < size(); ++index)
    hash = 31 * (31 * hash + allocations_[index].id) + shapes_[index].site;
  return hash;
}

void TensorList::AddTo(v1::ExplainPeakResponse& page, size_t first, size_t count,
                       size_t max_bytes) const {
  size_t bytes = 0;
  for (size_t index = first; index < size() && index - first < count && bytes < max_bytes;
       ++index) {
    v1::Tensor& tensor = *page.add_tensors();
    tensor = DescribeTensor(allocations_[index], shapes_[index], sites_);
    bytes += tensor.ByteSizeLong();
  }
}

absl::StatusOr<std::shared_ptr<const TensorList>> ReadTensorsAtPeak(
    history::Reader& history, const v1::ExplainPeakRequest& request,
    v1::ExplainPeakResponse& heading) {
  const Selector selector = SelectorOf(request);
  RANKMEM_ASSIGN_OR_RETURN(const PeakSelection selection, SelectPeak(history, selector));
  RANKMEM_ASSIGN_OR_RETURN(SiteTable sites, history.ReadSites(selection.attempt.run));
  ActivityPeak peak{.step = selection.peak.summary, .parts = {}, .record = selection.peak};
  if (!request.activity().empty()) {
    RANKMEM_ASSIGN_OR_RETURN(
        peak, ReadActivityPeak(history, selector, selection, sites, request.activity()));
  }
  const history::StepRecord& record = peak.record;
  RANKMEM_ASSIGN_OR_RETURN(const auto chunks, history.ReadChunks(record.key, sites.size()));
  const StepMoment moment = request.activity().empty() ? FindHighestMoment(chunks, record.device)
                                                       : StepMoment{peak.chunk, peak.events_before,
                                                                    peak.step.peak_bytes()};
  if (moment.bytes != peak.step.peak_bytes()) return MissingEventsError(record.key);
  std::vector<Allocation> live;
  if (moment.bytes > 0)
    live = LargestLive(chunks[moment.chunk], moment.events_before, record.device);
  RANKMEM_ASSIGN_OR_RETURN(const TracedShapes traced, ReadTracedShapes(history, record.key, sites));

  heading.set_run(request.run());
  notices::Attach(selection.notices, heading);
  *heading.mutable_step() = std::move(peak.step);
  return std::make_shared<const TensorList>(std::move(sites), std::move(live), traced);
}

}  // namespace rankmem::query
