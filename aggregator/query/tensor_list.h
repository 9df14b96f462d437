// A TensorList has the allocations that are live at a peak, largest first. A leak can have
// millions, and the message of each has a whole stack, so the list keeps them as they are in a
// chunk and describes only those that are asked for.
//
// It does not change once it is made, so any thread may read it.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <vector>

#include "aggregator/history/history.h"
#include "aggregator/query/shapes.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem::query {

v1::Tensor DescribeTensor(const Allocation& allocation, const Shape& shape, const SiteTable& sites);

// A StepMoment is the point in a step after so many events of one of its chunks.
struct StepMoment {
  size_t chunk = 0;
  size_t events_before = 0;
  uint64_t bytes = 0;  // that are in use then
};

// Returns the first moment at which the most memory is in use on `device`.
StepMoment FindHighestMoment(std::span<const Chunk> chunks, Device device);
// Returns the allocations on `device` that are live after the chunk's first `events` events,
// largest first.
std::vector<Allocation> LargestLive(const Chunk& chunk, size_t events, Device device);

class TensorList {
 public:
  TensorList(SiteTable sites, std::vector<Allocation> allocations, const TracedShapes& traced);

  size_t size() const { return allocations_.size(); }
  size_t memory_bytes() const;
  // The hash is the same in every process of one build.
  uint64_t Hash() const;

  // Adds up to `count` tensors from `first` on, and stops once their messages have `max_bytes`.
  void AddTo(v1::ExplainPeakResponse& page, size_t first, size_t count, size_t max_bytes) const;

 private:
  SiteTable sites_;
  std::vector<Allocation> allocations_;
  std::vector<Shape> shapes_;
};

// Returns the tensors of the peak that `request` chooses, and fills the rest of the response in
// `heading`.
absl::StatusOr<std::shared_ptr<const TensorList>> ReadTensorsAtPeak(
    history::Reader& history, const v1::ExplainPeakRequest& request,
    v1::ExplainPeakResponse& heading);

}  // namespace rankmem::query
