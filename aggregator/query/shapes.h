// Only some allocations have a shape of their own, such as those of traced steps. TracedShapes
// remembers those, and lends their shapes to the allocations of other steps that the same call has
// made with the same size.
//
// A query or a diagnosis makes one for a rank, and uses it on its own thread.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "aggregator/model/chunk.h"
#include "rankmem/v1/figures.pb.h"

namespace rankmem::query {

struct Shape {
  SiteId site = 0;                      // as in Allocation::shape; 0 if the shape is not known
  std::optional<uint64_t> from_step{};  // the traced step that it is taken from, unless it is exact
};

// Sets the tensor's `dtype`, `shape` and `shape_from_step`, if the shape is known.
void SetShape(const Shape& shape, const SiteTable& sites, v1::Tensor& tensor);

// Returns the few of the `traced` steps that are nearest to `step`, the nearest first.
std::vector<uint64_t> NearestSteps(std::vector<uint64_t> traced, uint64_t step);

class TracedShapes {
 public:
  // Ignores a chunk that is not traced. Of several steps that agree, the one added first is named.
  void Add(const Chunk& chunk);

  // Returns the allocation's own shape, or else the one that all like it had in the traced steps.
  Shape Of(const Allocation& allocation) const;
  // Returns the allocation of median size among those that `site` has made with a shape in the
  // traced steps, apart from `other_than_step`.
  std::optional<Allocation> UsualAt(SiteId site, uint64_t other_than_step) const;

 private:
  using Key = std::tuple<SiteId, uint64_t, SiteId>;  // a site, a size, and a tensor's name or 0

  // A key whose allocations differ in shape has an unknown one.
  absl::flat_hash_map<Key, Shape> shapes_;
  std::vector<std::pair<uint64_t, Allocation>> made_;  // each with its step
};

}  // namespace rankmem::query
