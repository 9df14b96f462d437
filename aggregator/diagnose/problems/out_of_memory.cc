// This check reports an allocation that failed. It says what held the memory at that moment, and
// what the cause was. The files in ../failures find that.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/failures/causes.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

const char* DescribeCategory(Category category) {
  constexpr std::array<const char*, kCategories.size()> kWords = {
      "parameters",
      "gradients",
      "optimizer state",
      "module buffers",
      "buffers for communication between ranks",
      "temporary tensors",
      "inputs",
      "activations",
      "autograd_detail (intermediate results of the backward pass)",
      "unknown (tensors that rankmem cannot assign to the model, the optimizer or the batch)"};
  return kWords[static_cast<size_t>(category)];
}

std::string DescribeRequest(const FailedStep& failed) {
  const v1::FailedAllocation& failure = failed.failure;
  const v1::FailureReading& reading = failure.reading();
  std::string what = "failed to allocate " + Bytes(failure.bytes());
  if (reading.has_process_bytes() && reading.process_bytes() == 0) {
    what = "ran out of memory while making a CUDA context";
  } else if (reading.has_library()) {
    what = fmt::format("ran out of memory in {}, outside torch's allocator,", reading.library());
  }
  std::string text = fmt::format("Rank {} {} in step {}", failed.rank.rank(), what, failure.step());
  if (failure.live_bytes() == 0) return text + ".";
  text += fmt::format(", while it held {} of tensors.", Bytes(failure.live_bytes()));
  const Breakdown held = BreakdownOf(failed.held);
  const Category largest = std::ranges::max(kCategories, {}, [&](Category c) { return held[c]; });
  if (held[largest] == 0) return text;
  return text + fmt::format(" The largest share, {}, was {}.", Share(held[largest], held.total()),
                            DescribeCategory(largest));
}

std::string DescribeStage(const PeerGroups::Group& group) {
  if (group.stages.empty()) return "";
  const uint32_t in_flight = group.microbatches_in_flight;
  return fmt::format(
      " It runs {} {} of a pipeline{}.", group.stages.size() > 1 ? "stages" : "stage",
      Ranges(group.stages),
      in_flight > 1 ? fmt::format(", with up to {} microbatches in flight", in_flight) : "");
}

v1::Finding ExplainFailure(Evidence& evidence, const Findings& problems, const v1::Rank& rank,
                           const v1::FailedAllocation& failure) {
  const FailedStep failed = ReadFailedStep(evidence, rank, failure);
  const Holdings holdings = HoldingsAt(failed);
  const auto find_cause =
      failure.reading().has_library() ? CauseOfOutsideFailure : CauseOfFailedRequest;
  const Cause cause = find_cause(evidence, failed, holdings, LeakAt(evidence, failed, problems));

  v1::Finding finding = NewFinding("out_of_memory", rank.rank(), failed.device, failure.bytes());
  finding.set_step(failure.step());
  *finding.mutable_failed_allocation() = failure;
  finding.set_recovered(failure.recovered());
  finding.set_cause(cause.name);
  std::vector<v1::Site> sites = query::GroupBySite(failed.held, evidence.sites());
  if (failed.request)
    sites.push_back(
        SiteOfLine(evidence.sites(), *failed.request, failure.bytes(), "failed_request"));
  if (cause.name == "leak") {
    finding.mutable_sites()->Add(cause.sites.begin(), cause.sites.end());  // in the leak's order
  } else {
    SetSites(cause.sites, finding);
  }
  AddSites(sites, finding);

  std::string summary = DescribeRequest(failed) + DescribeStage(evidence.peers().Of(rank.rank()));
  if (failure.recovered())
    summary += " The rank survived: the error was caught, and training went on.";
  summary += DescribeHoldings(failed, holdings);
  finding.set_summary(cause.reasons.empty() ? summary : summary + " " + cause.reasons);
  finding.set_advice(failure.recovered()
                         ? "Nothing needs to change if the failure was expected, as when cuDNN or "
                           "a search for the batch size tries what fits. To avoid it: " +
                               cause.advice
                         : cause.advice);
  return finding;
}

bool AreAtSameLine(const v1::FailedAllocation& a, const v1::FailedAllocation& b) {
  return a.file() == b.file() && a.line() == b.line() && a.recovered() == b.recovered();
}

// Ranks that fail at the same line may do so for different reasons, as when only one shares its
// GPU.
bool HaveSameFigures(const v1::FailedAllocation& a, const v1::FailedAllocation& b) {
  const auto is_close = [&](uint64_t one, uint64_t other) {
    return std::max(one, other) - std::min(one, other) <= std::max(a.live_bytes(), a.bytes()) / 20;
  };
  return is_close(a.live_bytes(), b.live_bytes()) &&
         is_close(a.reserved_bytes(), b.reserved_bytes());
}

}  // namespace

void FindOutOfMemory(Evidence& evidence, Findings& problems) {
  std::vector<std::pair<const v1::Rank*, const v1::FailedAllocation*>> failures;
  for (const history::RankRecord& row : evidence.ranks()) {
    const v1::Rank& rank = row.description;
    if (rank.has_failed_allocation()) failures.emplace_back(&rank, &rank.failed_allocation());
    if (rank.has_earlier_failed_allocation())
      failures.emplace_back(&rank, &rank.earlier_failed_allocation());
  }
  std::ranges::stable_sort(failures, {},
                           [](const auto& entry) { return entry.second->recovered(); });

  // Ranks that failed alike share a finding, which describes the first of them.
  std::vector<v1::Finding> findings;
  for (const auto& entry : failures) {
    const v1::FailedAllocation& failure = *entry.second;
    const bool is_full = findings.size() == Findings::kMaxOfAKind;
    const auto alike = std::ranges::find_if(findings, [&](const v1::Finding& finding) {
      const v1::FailedAllocation& known = finding.failed_allocation();
      return AreAtSameLine(known, failure) && (is_full || HaveSameFigures(known, failure));
    });
    if (alike != findings.end()) {
      alike->add_ranks(entry.first->rank());
    } else if (!is_full) {
      findings.push_back(ExplainFailure(evidence, problems, *entry.first, failure));
    }
  }
  for (v1::Finding& finding : findings) problems.Add(std::move(finding));
}

}  // namespace rankmem::diagnose
