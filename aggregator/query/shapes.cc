#include "aggregator/query/shapes.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <string>

#include "aggregator/model/largest.h"

namespace rankmem::query {

void SetShape(const Shape& shape, const SiteTable& sites, v1::Tensor& tensor) {
  const std::string text(sites[shape.site].name);
  const size_t bracket = text.find('[');
  if (bracket == 0 || bracket == std::string::npos || !text.ends_with(']')) return;
  const std::string inside = text.substr(bracket + 1, text.size() - bracket - 2);
  for (const auto word : absl::StrSplit(inside, ',', absl::SkipEmpty())) {
    uint64_t size = 0;
    if (!absl::SimpleAtoi(word, &size)) {
      tensor.clear_shape();
      return;
    }
    tensor.add_shape(size);
  }
  tensor.set_dtype(text.substr(0, bracket));
  if (shape.from_step) tensor.set_shape_from_step(*shape.from_step);
}

std::vector<uint64_t> NearestSteps(std::vector<uint64_t> traced, uint64_t step) {
  constexpr size_t kMostSteps = 6;
  const auto nearness = [&](uint64_t other) {
    return UINT64_MAX - (std::max(other, step) - std::min(other, step));
  };
  return Largest(std::move(traced), nearness, kMostSteps);
}

void TracedShapes::Add(const Chunk& chunk) {
  if (!chunk.traced) return;
  for (uint32_t index = 0; index < chunk.allocations.size(); ++index) {
    const Allocation& a = chunk.allocations[index];
    // Site 0 only means that no site is known.
    if (a.shape == 0 || a.site == 0 || a.is_group()) continue;
    if (index >= chunk.carried) made_.emplace_back(chunk.step, a);
    for (const SiteId tensor : {a.tensor, SiteId{0}}) {
      Shape& known =
          shapes_.try_emplace({a.site, a.bytes, tensor}, Shape{a.shape, chunk.step}).first->second;
      if (known.site != a.shape) known = {};
    }
  }
}

Shape TracedShapes::Of(const Allocation& allocation) const {
  if (allocation.shape != 0) return {allocation.shape};
  for (const SiteId tensor : {allocation.tensor, SiteId{0}}) {
    const auto found = shapes_.find(Key{allocation.site, allocation.bytes, tensor});
    if (found != shapes_.end()) return found->second;
  }
  return {};
}

std::optional<Allocation> TracedShapes::UsualAt(SiteId site, uint64_t other_than_step) const {
  std::vector<Allocation> made;
  for (const auto& [step, allocation] : made_) {
    if (allocation.site == site && step != other_than_step) made.push_back(allocation);
  }
  if (made.empty()) return std::nullopt;
  return Largest(made, &Allocation::bytes)[made.size() / 2];
}

}  // namespace rankmem::query
