// Memory that is held through the steps, and that no operator touches.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/diagnose/checks.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

constexpr uint8_t kMinUnusedTraces = 2;

bool IsIdle(const Allocation& a, bool compiled) {
  if (a.freed || a.used_later || a.unused_traces < kMinUnusedTraces) return false;
  // Collectives, and the kernels of a compiled graph, read memory without being operators.
  if (a.category == Category::kCommunication || a.category == Category::kGradient) return false;
  return a.category == Category::kUnknown || !compiled;
}

}  // namespace

std::optional<v1::Finding> DropIdleMemory(const Case& given) {
  const Segment& step = given.latest;
  const SiteTraitsTable& traits = given.evidence.traits();
  const bool compiled = std::ranges::any_of(
      step.allocations, [&](const Allocation& a) { return traits[a.site].compiled; });
  const auto is_idle = [&](uint32_t index) {
    const Allocation& a = step.allocations[index];
    const bool workspace = a.category == Category::kUnknown && traits[a.op].is_product;
    return IsIdle(a, compiled) && !workspace;
  };
  std::vector<v1::Site> sites =
      query::GroupBySite(PartsWhere(step, given.track.device, is_idle), given.evidence.sites());
  std::erase_if(sites, [&](const v1::Site& site) {
    return given.problems.BytesExplained("leak", given.track.rank, {site}) > 0;
  });
  if (sites.empty()) return std::nullopt;

  // It is live at every moment, so the peak stays where it is.
  uint64_t bytes = 0;
  for (const v1::Site& site : sites) bytes += site.bytes();
  v1::Finding finding = NewFinding("idle_memory", given.track.rank, given.track.device, bytes);
  SetSites(std::move(sites), finding);
  finding.set_summary(fmt::format(
      "{} are held, and no operator has used them in any traced step since they were made.",
      Bytes(bytes)));
  finding.set_advice(
      "Delete what these lines made once it has served, such as a checkpoint after "
      "load_state_dict. What is needed only rarely can wait on the CPU or on disk.");
  return finding;
}

}  // namespace rankmem::diagnose
