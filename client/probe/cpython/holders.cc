#include "client/probe/cpython/holders.h"

#include <algorithm>
#include <map>
#include <span>
#include <tuple>

namespace rankmem::probe {
namespace {

using Found = ObjectWalk::Found;
constexpr uint32_t kNoStep = ObjectWalk::kNoParent;
constexpr size_t kMaxSitesOfHolder = 16;

// A model and its optimizer are known holders, unless copies of them are piling up.
bool IsWorthNaming(const Found& found, const ObjectWalk& walk) {
  const ObjectWalk::Step& step = walk.steps()[found.step];
  if (step.parent == kNoStep && step.root < 0) return false;  // Only C++ refers to it.
  const ring::Role role = found.memory.role;
  if (found.graph_nodes > 0 || found.memory.piled_bytes > 0) return true;
  if (role == ring::Role::kGradient) return step.object != nullptr;
  return role == ring::Role::kNone || role == ring::Role::kLeaf;
}

// An object collects tensors if many of its referents lead to some, or if several lead to tensors
// of the same site. An object with a few different attributes does neither.
std::vector<bool> FindCollections(const ObjectWalk& walk, std::span<const Found> tensors) {
  const std::vector<ObjectWalk::Step>& steps = walk.steps();
  std::vector<bool> is_counted(steps.size());
  std::vector<std::pair<uint32_t, ring::SiteId>> referents;  // of each object, by their first site
  for (const Found& found : tensors) {
    for (uint32_t step = found.step; !is_counted[step] && steps[step].parent != kNoStep;
         step = steps[step].parent) {
      is_counted[step] = true;
      referents.emplace_back(steps[step].parent, found.memory.site);
    }
  }
  std::ranges::sort(referents);
  std::vector<bool> is_collection(steps.size());
  for (size_t first = 0, end = 0; first < referents.size(); first = end) {
    size_t sites = 0;
    for (; end < referents.size() && referents[end].first == referents[first].first; ++end)
      sites += end == first || referents[end] != referents[end - 1] ? 1 : 0;
    is_collection[referents[first].first] = end - first > std::min<size_t>(2 * sites, 16);
  }
  return is_collection;
}

// A Place is where a step is in the forest.
struct Place {
  uint32_t root = kNoStep;
  uint32_t outermost_collection = kNoStep;
};

Place PlaceOf(uint32_t step, const ObjectWalk& walk, const std::vector<bool>& is_collection,
              std::vector<Place>& known) {
  std::vector<uint32_t> path;
  for (; step != kNoStep && known[step].root == kNoStep; step = walk.steps()[step].parent)
    path.push_back(step);
  Place place = step == kNoStep ? Place{.root = path.back()} : known[step];
  for (; !path.empty(); path.pop_back()) {
    if (place.outermost_collection == kNoStep && is_collection[path.back()])
      place.outermost_collection = path.back();
    known[path.back()] = place;
  }
  return place;
}

// `tensors` are reordered.
Holder SumUp(uint32_t step, std::vector<const Found*>& tensors) {
  struct OfSite {
    uint64_t bytes = 0;
    uint64_t storages = 0;
    uint64_t piled_bytes = 0;
  };
  Holder holder{.step = step, .tensors = tensors.size()};
  std::map<ring::SiteId, OfSite> sites;
  std::ranges::sort(tensors, {}, [](const Found* found) { return found->memory.address; });
  const void* last_address = nullptr;
  for (const Found* found : tensors) {
    const HeldMemory& memory = found->memory;
    holder.graph_nodes += found->graph_nodes;
    holder.viewed_bytes += memory.viewed_bytes;
    if (std::exchange(last_address, memory.address) == memory.address) continue;
    holder.bytes += memory.bytes;
    OfSite& site = sites[memory.site];
    site = {site.bytes + memory.bytes, site.storages + 1, memory.piled_bytes};
  }
  holder.viewed_bytes = std::min(holder.viewed_bytes, holder.bytes);
  for (const auto& [id, site] : sites) {
    holder.bytes_by_site.emplace_back(id, site.bytes);
    if (site.piled_bytes > 0 && (site.storages >= 3 || 3 * site.bytes > site.piled_bytes))
      holder.piled_bytes += site.bytes;
  }
  std::ranges::stable_sort(holder.bytes_by_site, std::greater(), [](auto s) { return s.second; });
  holder.bytes_by_site.resize(std::min(sites.size(), kMaxSitesOfHolder));
  return holder;
}

}  // namespace

std::vector<Holder> FindHolders(const ObjectWalk& walk) {
  std::vector<Found> tensors = walk.found();
  std::erase_if(tensors, [&](const Found& found) { return !IsWorthNaming(found, walk); });
  const std::vector<bool> is_collection = FindCollections(walk, tensors);

  using Key = std::tuple<uint32_t, const void*, ring::SiteId>;
  std::map<Key, std::pair<uint32_t, std::vector<const Found*>>> members;
  std::vector<Place> places(walk.steps().size());
  for (const Found& found : tensors) {
    const Place place = PlaceOf(found.step, walk, is_collection, places);
    const bool is_collected = place.outermost_collection != kNoStep;
    const uint32_t step = is_collected ? place.outermost_collection : found.step;
    // Objects that nothing refers to, such as those in reference cycles, count together by class.
    const ObjectWalk::Step& root = walk.steps()[place.root];
    const bool has_name =
        root.root >= 0 || PyModule_Check(root.object) || PyType_Check(root.object);
    const Key key = is_collected || has_name
                        ? Key(step, nullptr, 0)
                        : Key(kNoStep, Py_TYPE(root.object), found.memory.site);
    members.try_emplace(key, step, std::vector<const Found*>())
        .first->second.second.push_back(&found);
  }
  std::vector<Holder> holders;
  holders.reserve(members.size());
  for (auto& [key, group] : members) holders.push_back(SumUp(group.first, group.second));
  return holders;
}

}  // namespace rankmem::probe
