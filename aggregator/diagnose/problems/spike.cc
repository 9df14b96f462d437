// This check finds a rare step whose peak is far above the peaks of the steps around it.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/problems/routing_advice.h"
#include "aggregator/model/largest.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

constexpr int64_t kCandidates = 256;  // the run's highest steps, on any rank
constexpr uint64_t kNeighbours = 32;  // on either side
constexpr size_t kMinOrdinarySteps = 5;
constexpr size_t kStepsPerSpike = 12;  // More frequent peaks are a normal part of the job.
// A spike is this many interquartile ranges above all other steps, measured in the logarithm of the
// part of the peak that varies.
constexpr double kRangesAbove = 1.5;

struct Spike {
  v1::Step step;
  v1::Step usual;
  uint64_t highest_ordinary_bytes = 0;
};

// Precondition: `steps` are the steps of one rank, highest first.
std::optional<Spike> FindSpike(const std::vector<v1::Step>& steps, double ratio) {
  if (steps.size() <= kMinOrdinarySteps) return std::nullopt;
  const uint64_t constant_bytes = std::ranges::min(steps, {}, &v1::Step::end_bytes).end_bytes();
  const auto log_of = [&](size_t i) {
    const uint64_t peak_bytes = steps[i].peak_bytes();
    return std::log(
        static_cast<double>(std::max(peak_bytes - constant_bytes, peak_bytes / 20 + 1)));
  };
  const double range = log_of(steps.size() / 4) - log_of(steps.size() * 3 / 4);
  for (size_t spikes = 1; spikes <= 1 + steps.size() / kStepsPerSpike; ++spikes) {
    const uint64_t ordinary_bytes = steps[spikes].peak_bytes();
    if (steps[spikes - 1].peak_bytes() >= ordinary_bytes + Significant(ratio, ordinary_bytes) &&
        log_of(spikes - 1) - log_of(spikes) >= kRangesAbove * range) {
      return Spike{steps[0], steps[steps.size() / 2], ordinary_bytes};
    }
  }
  return std::nullopt;
}

// Returns the steps in `highest` and the neighbours of the first of them, highest first.
std::vector<v1::Step> StepsAround(Evidence& evidence, const TimeSeries& series,
                                  std::span<const v1::Step> highest) {
  const uint64_t middle = highest[0].step();
  std::map<uint64_t, v1::Step> by_number;
  for (const v1::Step& step : highest) by_number[step.step()] = step;
  for (history::StepRecord& row :
       evidence.Steps({.first_step = std::max(middle, kNeighbours + kFirstSteadyStep) - kNeighbours,
                       .last_step = middle + kNeighbours,
                       .rank = series.rank,
                       .devices = {series.device, series.device}})) {
    if (row.summary.finished() && row.summary.complete())
      by_number[row.key.step] = std::move(row.summary);
  }
  std::vector<v1::Step> steps;
  steps.reserve(by_number.size());
  for (auto& [number, step] : by_number) steps.push_back(std::move(step));
  return Largest(std::move(steps), &v1::Step::peak_bytes);
}

enum class Work : uint8_t { kTheSame, kEvaluation, kOther };

// Says what code the spike ran that a usual step does not. Returns nothing if the events of either
// step have been deleted.
std::optional<Work> WorkOf(Evidence& evidence, const TimeSeries& series, const Spike& spike,
                           const std::vector<PeakPart>& parts) {
  const std::optional<Chunk> usual = evidence.LastChunk(series.rank, spike.usual.step());
  const std::optional<Chunk> own = evidence.LastChunk(series.rank, spike.step.step());
  if (!usual || !own) return std::nullopt;
  std::set<SiteId> known;
  for (const Allocation& a : std::span(usual->allocations).subspan(usual->carried))
    known.insert(a.site);
  std::map<SiteId, uint64_t> always_there;
  for (const Allocation& a : std::span(usual->allocations).first(usual->carried))
    always_there[a.site] += a.device == series.device ? a.bytes : 0;
  uint64_t forward_bytes = 0;
  uint64_t other_bytes = 0;
  for (const PeakPart& part : parts) {
    const bool forward = evidence.traits()[part.site].in_model ||
                         part.category == Category::kActivation ||
                         part.category == Category::kInput;
    if (known.contains(part.site)) continue;
    uint64_t& left = always_there[part.site];
    const uint64_t usual_bytes = std::min(part.bytes, left);
    left -= usual_bytes;
    (forward ? forward_bytes : other_bytes) += part.bytes - usual_bytes;
  }
  if (2 * (forward_bytes + other_bytes) < spike.step.peak_bytes() - spike.usual.peak_bytes())
    return Work::kTheSame;
  if (other_bytes > forward_bytes) return Work::kOther;
  // New code that trains takes the place of the usual code. An adversarial evaluation has backward
  // passes too, but comes on top of it.
  const auto born = std::span(own->allocations).subspan(own->carried);
  const auto has_backward = [&](bool is_known) {
    return std::ranges::any_of(born, [&](const Allocation& a) {
      return evidence.traits()[a.site].in_backward && known.contains(a.site) == is_known;
    });
  };
  const bool trains = has_backward(false) && !has_backward(true);
  return trains ? Work::kTheSame : Work::kEvaluation;
}

std::optional<v1::Finding> ExamineSpike(Evidence& evidence, const TimeSeries& series,
                                        const std::vector<v1::Step>& highest) {
  const double ratio = evidence.thresholds().spike();
  std::optional<Spike> spike =
      FindSpike(StepsAround(evidence, series, std::span(highest).first(1)), ratio);
  if (!spike) return std::nullopt;
  if (!evidence.LastChunk(series.rank, spike->usual.step())) spike->usual = series.latest;
  const std::vector<PeakPart> parts =
      evidence.PeakParts(series.rank, series.device, spike->step.step());
  const std::optional<Work> work = WorkOf(evidence, series, *spike, parts);
  if (!work || work == Work::kEvaluation || spike->usual.peak_bytes() >= spike->step.peak_bytes())
    return std::nullopt;
  // The longest of a million batches is far above its neighbours, but it is no spike unless it is
  // also far above the next longest.
  if (work == Work::kTheSame && !FindSpike(StepsAround(evidence, series, highest), ratio))
    return std::nullopt;

  v1::Finding finding = NewFinding("spike", series.rank, series.device,
                                   spike->step.peak_bytes() - spike->usual.peak_bytes());
  finding.set_step(spike->step.step());
  SetSites(query::ExcessBySite(query::GroupBySite(parts, evidence.sites()),
                               evidence.PeakSites(series.rank, series.device, spike->usual.step())),
           finding);
  const bool same = work == Work::kTheSame;
  finding.set_cause(same ? "long_batch" : "extra_work");
  finding.set_advice(
      same ? "Check the batch of that step. If it has very long samples, truncate or split them, "
             "or fill each batch to the same number of tokens."
           : "Make the listed lines work on the CPU, or on one piece at a time. If they save a "
             "checkpoint, torch.distributed.checkpoint can save shards without gathering them.");
  std::string source = same ? "the ordinary training code" : "code that a usual step does not run";
  if (same && !AdviseOnRouting(evidence, series, series, spike->usual.step(), finding))
    source += ", as it does with an unusually long batch";
  finding.set_summary(
      fmt::format("Rank {} peaked at {} in step {}. Its usual peak is {}, and its highest ordinary "
                  "step reached {}. Most of the extra memory came from {}.",
                  series.rank, Bytes(spike->step.peak_bytes()), finding.step(),
                  Bytes(spike->usual.peak_bytes()), Bytes(spike->highest_ordinary_bytes), source));
  return finding;
}

// The checks for evaluations and retries have run before, and know a more exact cause.
bool IsExplained(const v1::Finding& spike, const Findings& problems) {
  const std::vector<v1::Site> sites(spike.sites().begin(), spike.sites().end());
  const bool is_same_step = std::ranges::any_of(problems.all(), [&](const v1::Finding& known) {
    return known.kind() == "spike" && known.step() == spike.step() &&
           std::ranges::count(known.ranks(), spike.ranks(0)) > 0;
  });
  return is_same_step ||
         problems.BytesExplained("spike", spike.ranks(0), sites) > spike.bytes() / 2;
}

// Returns how far `peak_bytes` is above the lowest recent peak, or 0 if that is too little for a
// spike. Precondition: the series has recent points.
uint64_t RiseTo(const Evidence& evidence, const TimeSeries& series, uint64_t peak_bytes) {
  const uint64_t lowest_bytes =
      std::ranges::min(series.recent(), {}, &Point::peak_bytes).peak_bytes;
  const uint64_t enough = lowest_bytes + Significant(evidence.thresholds().spike(), lowest_bytes);
  return peak_bytes >= enough ? peak_bytes - lowest_bytes : 0;
}

// The ordinary steps of a pipeline's first stage can be higher than a spike on its last. So this
// returns a few more ranks to look at: those whose highest peak is far above their recent ones.
std::vector<Candidate> RanksBelowOtherGroups(
    Evidence& evidence, const std::map<uint32_t, std::vector<v1::Step>>& seen) {
  if (evidence.peers().all().size() < 2) return {};
  std::vector<Candidate> ranks;
  for (const TimeSeries* series : evidence.main_series()) {
    const auto row = std::ranges::lower_bound(
        evidence.ranks(), series->rank, {},
        [](const history::RankRecord& record) { return record.description.rank(); });
    if (seen.contains(series->rank) || series->recent().empty() || row == evidence.ranks().end())
      continue;
    const uint64_t peak_bytes = series->device == kCpu ? row->cpu_peak_bytes : row->gpu_peak_bytes;
    if (const uint64_t bytes = RiseTo(evidence, *series, peak_bytes); bytes > 0)
      ranks.push_back({series, bytes});
  }
  return Largest(std::move(ranks), &Candidate::size, kMaxRanksInDetail);
}

}  // namespace

void FindSpikes(Evidence& evidence, Findings& problems) {
  if (evidence.main_series().empty()) return;
  const DeviceRange devices =
      evidence.main_series()[0]->device == kCpu ? DeviceRange{kCpu, kCpu} : kAllGpus;
  std::map<uint32_t, std::vector<v1::Step>> highest;
  const auto read_highest = [&](std::optional<uint32_t> rank) {
    for (history::StepRecord& row : evidence.HighestSteps(
             {.first_step = kFirstSteadyStep, .rank = rank, .devices = devices}, kCandidates)) {
      if (row.summary.complete()) highest[row.key.rank].push_back(std::move(row.summary));
    }
  };
  read_highest(std::nullopt);
  for (const Candidate& rank : RanksBelowOtherGroups(evidence, highest))
    read_highest(rank.series->rank);
  std::vector<Candidate> candidates;
  for (const TimeSeries* series : evidence.main_series()) {
    std::vector<v1::Step>& steps = highest[series->rank];
    std::erase_if(steps,
                  [&](const v1::Step& step) { return step.device() != series->latest.device(); });
    if (steps.empty() || series->recent().empty()) continue;
    if (const uint64_t bytes = RiseTo(evidence, *series, steps[0].peak_bytes()); bytes > 0)
      candidates.push_back({series, bytes});
  }
  ExamineLargest(
      std::move(candidates),
      [&](const TimeSeries& series) {
        std::optional<v1::Finding> spike = ExamineSpike(evidence, series, highest[series.rank]);
        return spike && IsExplained(*spike, problems) ? std::nullopt : spike;
      },
      problems);
}

}  // namespace rankmem::diagnose
