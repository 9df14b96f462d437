#include "aggregator/diagnose/failures/holdings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <vector>

#include "aggregator/diagnose/problems/kept_tensors.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

// A rank's own context and libraries hardly take more than this.
constexpr uint64_t kOwnOutsideBytes = uint64_t{3} << 29U;
constexpr size_t kProcessesNamed = 3;

uint64_t Less(uint64_t bytes, uint64_t part) { return bytes - std::min(bytes, part); }

// In a file without steps, only the trace can show a leak: a site that has gained live tensors in
// each of the last few steps.
GrowingTensors TensorsGrowingIn(const Trace& trace, const SiteTable& sites) {
  constexpr size_t kSteps = 3;
  const std::vector<size_t>& starts = trace.step_starts;
  if (starts.size() < kSteps + 2) return {};  // The first step warms up, and the last has failed.
  struct Gain {
    std::array<int64_t, kSteps> tensors{};
    int64_t bytes = 0;
  };
  std::map<SiteId, Gain> gains;
  for (size_t step = 0; step < kSteps; ++step) {
    const size_t number = starts.size() - 1 - kSteps + step;
    for (size_t index = starts[number]; index < starts[number + 1]; ++index) {
      const Trace::Block& block = trace.blocks[trace.changes[index].block];
      const int64_t sign = trace.changes[index].adds ? 1 : -1;
      gains[block.site].tensors[step] += sign;
      gains[block.site].bytes += sign * static_cast<int64_t>(block.bytes);
    }
  }
  std::erase_if(gains, [](const auto& entry) {
    return std::ranges::min(entry.second.tensors) <= 0 || entry.second.bytes <= 0;
  });
  GrowingTensors growing;
  for (const auto& [site, gain] : gains)
    growing.bytes_per_step += static_cast<double>(gain.bytes) / kSteps;
  std::map<std::pair<SiteId, Category>, PeakPart> parts;
  for (const Trace::Block& block : trace.blocks) {
    if (!block.live || !gains.contains(block.site)) continue;
    PeakPart& part = parts[{block.site, block.category}];
    part = {block.site, 0, 0, block.category, part.bytes + block.bytes, part.count + 1};
    growing.bytes += block.bytes;
  }
  for (const auto& [key, part] : parts) growing.parts.push_back(part);
  growing.sites = query::GroupBySite(growing.parts, sites);
  return growing;
}

// Tensors that a step holds for no purpose count as a leak in that step.
bool MayHaveCaused(const v1::Finding& problem, const v1::FailedAllocation& failure) {
  if (problem.kind() == "spike") return problem.step() == failure.step() && !failure.recovered();
  return problem.kind() == "leak" && problem.cause() != "kept_graphs";
}

}  // namespace

uint64_t Holdings::unattributed_bytes() const {
  return others_bytes ? 0 : Less(outside_bytes, kOwnOutsideBytes);
}

Holdings HoldingsAt(const FailedStep& failed) {
  const v1::FailedAllocation& failure = failed.failure;
  const v1::FailureReading& reading = failure.reading();
  const uint64_t reserved_bytes = std::max({failure.reserved_bytes(), failure.live_bytes(),
                                            failed.layout ? failed.layout->reserved_bytes : 0});
  Holdings holdings{.active_bytes = failure.live_bytes()};
  if (failed.layout) holdings.active_bytes = Less(reserved_bytes, failed.layout->free_bytes);
  if (reading.has_active_bytes()) holdings.active_bytes = reading.active_bytes();
  holdings.cache_bytes = Less(reserved_bytes, holdings.active_bytes);
  if (!failure.has_device_free_bytes()) return holdings;
  holdings.free_bytes = failure.device_free_bytes();
  if (!reading.has_capacity_bytes()) return holdings;

  const uint64_t used_bytes = Less(reading.capacity_bytes(), failure.device_free_bytes());
  holdings.capacity_bytes = reading.capacity_bytes();
  holdings.outside_bytes = Less(used_bytes, holdings.active_bytes + holdings.cache_bytes);
  if (reading.has_process_bytes()) {
    holdings.others_bytes =
        std::min(Less(used_bytes, reading.process_bytes()), holdings.outside_bytes);
  }
  return holdings;
}

std::string DescribeHoldings(const FailedStep& failed, const Holdings& holdings) {
  if (failed.device == kCpu) return "";
  const std::string cache = Bytes(holdings.cache_bytes);
  if (!holdings.free_bytes) {
    return failed.failure.has_reserved_bytes()
               ? fmt::format(" torch's cache held {} that no tensor was using.", cache)
               : "";
  }
  std::string text =
      fmt::format(" torch's cache held {} that no tensor was using, and the GPU had {} free", cache,
                  Bytes(*holdings.free_bytes));
  if (!holdings.capacity_bytes) return text + ".";
  text += fmt::format(" of {}.", Bytes(*holdings.capacity_bytes));
  if (!holdings.others_bytes) {
    return text + fmt::format(" CUDA contexts, libraries and any other processes held {}.",
                              Bytes(holdings.outside_bytes));
  }
  if (const uint64_t own_bytes = holdings.outside_bytes - *holdings.others_bytes; own_bytes > 0)
    text += fmt::format(" The rank's CUDA context and libraries held {}.", Bytes(own_bytes));
  if (*holdings.others_bytes > 0)
    text += fmt::format(" Other processes held {}.", Bytes(*holdings.others_bytes));
  return text;
}

std::string AdviceOnOtherProcesses(const Evidence& evidence, const FailedStep& failed) {
  std::vector<std::string> names;
  bool largest_is_a_rank = false;
  for (const v1::GpuProcess& process :
       failed.failure.reading().other_processes() | std::views::take(kProcessesNamed)) {
    const auto rank = std::ranges::find_if(evidence.ranks(), [&](const history::RankRecord& row) {
      return row.description.pid() == process.pid() && row.description.host() == failed.rank.host();
    });
    const bool is_rank = rank != evidence.ranks().end();
    if (names.empty()) largest_is_a_rank = is_rank;
    names.push_back(fmt::format("{} {} held {}", is_rank ? "rank" : "process",
                                is_rank ? rank->description.rank() : process.pid(),
                                Bytes(process.bytes())));
  }
  const char* advice =
      largest_is_a_rank
          ? "Give each rank a GPU of its own: call torch.cuda.set_device(local_rank) before any "
            "other use of CUDA, and pass map_location to torch.load."
          : "Run the job on a GPU that is free, by setting CUDA_VISIBLE_DEVICES, or when the other "
            "processes have ended.";
  if (names.empty()) return fmt::format("{} nvidia-smi on the host lists them.", advice);
  return fmt::format("{} On {}, {}.", advice, failed.rank.host(), fmt::join(names, ", "));
}

const char* AdviceOnUnattributedMemory() {
  return "Run nvidia-smi on the host, outside any container, while the job runs. If it lists other "
         "processes on this GPU, use another GPU. If not, the job itself needs too much.";
}

std::optional<v1::Finding> LeakAt(Evidence& evidence, const FailedStep& failed,
                                  const Findings& problems) {
  const uint32_t rank = failed.rank.rank();
  std::optional<v1::Finding> leak;
  for (const v1::Finding& problem : problems.all()) {
    // A finding has the device of its worst rank, which others may number differently.
    if (MayHaveCaused(problem, failed.failure) &&
        (problem.device() == "cpu") == (failed.device == kCpu) &&
        std::ranges::count(problem.ranks(), rank) > 0 && (!leak || problem.bytes() > leak->bytes()))
      leak = problem;
  }
  for (const TimeSeries& series : evidence.all_series()) {
    if (leak || series.rank != rank || series.device != failed.device) continue;
    const GrowingTensors growing =
        failed.trace.steps_are_inferred
            ? TensorsGrowingIn(failed.trace, evidence.sites())
            : FindTensorsGrowingUntil(evidence, series, failed.failure.step());
    if (growing.bytes >= Significant(evidence.thresholds().leak(), series.peak_bytes))
      leak = DescribeKeptTensors(evidence, series, growing);
  }
  if (!leak) return std::nullopt;

  uint64_t held_bytes = 0;
  for (const v1::Site& site : query::GroupBySite(failed.held, evidence.sites())) {
    const auto is_same = [&](const v1::Site& leaking) { return IsSameLine(leaking, site); };
    if (std::ranges::any_of(leak->sites(), is_same)) held_bytes += site.bytes();
  }
  // The collector frees reference cycles now and then, so all at those lines may be garbage.
  if (leak->cause() == "reference_cycle" || held_bytes < leak->bytes()) leak->set_bytes(held_bytes);
  return held_bytes > 0 ? leak : std::nullopt;
}

}  // namespace rankmem::diagnose
