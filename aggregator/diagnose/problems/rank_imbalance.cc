// This check finds a rank whose peak exceeds its median peer's in step after step, by more than
// chance would explain.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/problems/routing_advice.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

constexpr size_t kMinSteps = 4;

struct Difference {
  uint64_t step = 0;
  double bytes = 0;
};

uint64_t UsualPeak(const TimeSeries* series) {
  std::vector<uint64_t> peaks;
  for (const Point& point : series->recent()) peaks.push_back(point.peak_bytes);
  std::ranges::sort(peaks);
  return peaks[peaks.size() / 2];
}

// Returns the difference of the two peaks in each recent step, smallest first.
std::vector<Difference> DifferencesOf(const TimeSeries& series, const TimeSeries& reference) {
  std::vector<Difference> differences;
  for (const Point& point : series.recent()) {
    const auto other = std::ranges::find(reference.points, point.step, &Point::step);
    if (other == reference.points.end()) continue;
    differences.push_back({point.step, static_cast<double>(point.peak_bytes) -
                                           static_cast<double>(other->peak_bytes)});
  }
  std::ranges::stable_sort(differences, {}, &Difference::bytes);
  return differences;
}

// Applies Student's t-test to the mean difference. The critical value rises with the number of
// ranks, since each is tested, and with fewer steps.
bool IsStatisticallySignificant(const std::vector<Difference>& differences, size_t ranks) {
  const auto count = static_cast<double>(differences.size());
  double mean = 0;
  for (const Difference& difference : differences) mean += difference.bytes / count;
  double variance = 0;
  for (const Difference& difference : differences)
    variance += std::pow(difference.bytes - mean, 2) / (count - 1);
  const double critical_value =
      (3.25 + std::log2(static_cast<double>(ranks)) / 4) * (1 + 8 / count);
  return mean > critical_value * std::sqrt(variance / count);
}

// Sets the cause and the advice by the kind of memory that the rank has more of.
void AdviseOnImbalance(const std::vector<v1::Site>& excess, v1::Finding& finding) {
  std::map<std::string, uint64_t> bytes;
  for (const v1::Site& site : excess) bytes[site.category()] += site.bytes();
  const uint64_t batch =
      bytes["activation"] + bytes["input"] + bytes["autograd_detail"] + bytes["temporary"];
  const uint64_t trained = bytes["optimizer_state"] + bytes["gradient"] + bytes["communication"];
  const uint64_t weights = bytes["parameter"] + bytes["buffer"];
  if (excess.empty()) {
    finding.set_advice(
        "Run `rankmem compare` with a recent --step to see which lines allocate the extra memory. "
        "The lines of this step have been deleted, or never arrived.");
  } else if (bytes["unknown"] >= std::max(batch, trained + weights)) {
    finding.set_cause("extra_tensors");
    finding.set_advice(
        "Check whether the rank needs the tensors from the listed lines. Delete them, or spread "
        "that work over all ranks. The largest part of the extra memory has the category unknown, "
        "which means that rankmem cannot assign it to the model, the optimizer or the batch.");
  } else if (batch >= trained + weights) {
    finding.set_cause("longer_batches");
    finding.set_advice(
        "Check whether the rank gets larger batches or longer sequences, since the largest part of "
        "its extra memory is activations and other tensors that grow with the batch. If so, "
        "shuffle the data before splitting it across ranks, or fill each batch to the same number "
        "of tokens.");
  } else if (2 * trained >= weights) {
    finding.set_cause("uneven_shards");
    finding.set_advice(
        "Check whether the rank has a larger shard of the model or the optimizer, since the "
        "largest part of its extra memory is parameters, gradients or optimizer state. If so, "
        "split the largest tensors across ranks, as FSDP does, or move some to another rank.");
  } else {
    finding.set_cause("extra_model");
    finding.set_advice(
        "Look for a copy of the model that only this rank has, such as one for weight averaging or "
        "evaluation, and move it to the CPU or shard it. The largest part of the extra memory is "
        "parameters and buffers that have few or no gradients.");
  }
}

std::optional<v1::Finding> ExamineImbalance(Evidence& evidence, const TimeSeries& series,
                                            const TimeSeries& reference, const Findings& earlier) {
  const std::vector<Difference> differences = DifferencesOf(series, reference);
  const Difference& usual = differences[differences.size() / 2];
  const auto sites_of = [&](const TimeSeries& of) {
    return evidence.PeakSites(of.rank, of.device, usual.step);
  };
  const std::vector<v1::Site> usual_sites = sites_of(reference);
  std::vector<v1::Site> excess =
      usual_sites.empty() ? usual_sites : query::ExcessBySite(sites_of(series), usual_sites);
  v1::Finding finding =
      NewFinding("rank_imbalance", series.rank, series.device, static_cast<uint64_t>(usual.bytes));
  if (earlier.BytesExplained("leak", series.rank, excess) > finding.bytes() / 2)
    return std::nullopt;
  finding.set_step(usual.step);
  AdviseOnImbalance(excess, finding);
  if (finding.cause() == "longer_batches")
    AdviseOnRouting(evidence, series, reference, usual.step, finding);
  SetSites(excess, finding);
  const PeerGroups& peers = evidence.peers();
  finding.set_summary(fmt::format(
      "The peak of rank {} is usually {} ({}) higher than that of rank {}, which has the median "
      "peak{}.",
      series.rank, Bytes(finding.bytes()), Share(finding.bytes(), UsualPeak(&reference)),
      reference.rank,
      peers.all().size() > 1 ? " in their peer group, " + peers.Of(series.rank).name : ""));
  return finding;
}

// `by_peak` has the ranks of one peer group, and `tested_ranks` counts those of all groups.
void FindAmongPeers(Evidence& evidence, std::vector<Candidate> by_peak, size_t tested_ranks,
                    std::vector<Candidate>& candidates,
                    std::map<uint32_t, const TimeSeries*>& references) {
  std::ranges::stable_sort(by_peak, {}, &Candidate::size);
  const Candidate& median = by_peak[(by_peak.size() - 1) / 2];
  const auto enough =
      static_cast<double>(Significant(evidence.thresholds().rank_imbalance(), median.size));
  for (const Candidate& rank : by_peak) {
    const std::vector<Difference> differences = DifferencesOf(*rank.series, *median.series);
    if (differences.size() < kMinSteps) continue;
    const double usual_bytes = differences[differences.size() / 2].bytes;
    if (usual_bytes < enough || !IsStatisticallySignificant(differences, tested_ranks)) continue;
    candidates.push_back({rank.series, static_cast<uint64_t>(usual_bytes)});
    references[rank.series->rank] = median.series;
  }
}

}  // namespace

void FindRankImbalance(Evidence& evidence, Findings& problems) {
  std::map<size_t, std::vector<Candidate>> by_group;
  size_t tested_ranks = 0;
  for (const TimeSeries* series : evidence.main_series()) {
    if (series->recent().size() < kMinSteps) continue;
    by_group[evidence.peers().IndexOf(series->rank)].push_back({series, UsualPeak(series)});
    ++tested_ranks;
  }
  std::vector<Candidate> candidates;
  std::map<uint32_t, const TimeSeries*> references;
  for (auto& [group, members] : by_group)
    FindAmongPeers(evidence, std::move(members), tested_ranks, candidates, references);
  ExamineLargest(
      std::move(candidates),
      [&](const TimeSeries& series) {
        return ExamineImbalance(evidence, series, *references.at(series.rank), problems);
      },
      problems);
}

}  // namespace rankmem::diagnose
