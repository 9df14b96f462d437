#include "service/cli/plan/verdict.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "aggregator/model/words.h"

namespace rankmem::cli {
namespace {

uint64_t Excess(uint64_t bytes, uint64_t limit) { return bytes > limit ? bytes - limit : 0; }

uint64_t TotalBytes(const v1::PlannedRank& rank) {
  return rank.reserved_bytes() + AllowanceBytes(rank);
}

v1::PlannedRank MeasureRank(uint32_t number, const StoredTrial& stored) {
  v1::PlannedRank rank;
  rank.set_rank(number);
  for (const v1::Step& step : stored.comparison.ranks()) {
    if (step.rank() == number) rank.set_peer_group(step.peer_group());
  }
  for (const v1::Step& step : stored.steps.steps()) {
    if (step.rank() != number) continue;
    if (step.finished()) rank.set_steps(std::max(rank.steps(), step.step() + 1));
    rank.set_reserved_bytes(
        std::max({rank.reserved_bytes(), step.reserved_bytes(), step.peak_bytes()}));
    if (step.peak_bytes() <= rank.peak_bytes()) continue;
    rank.set_peak_bytes(step.peak_bytes());
    *rank.mutable_at_peak() = step.at_peak();
  }
  return rank;
}

void AddBlindReads(const trial::v1::RankReport& report, v1::Plan& plan) {
  for (const v1::BlindRead& read : report.uncertain_reads()) {
    const auto is_same = [&](const v1::BlindRead& other) {
      return other.file() == read.file() && other.line() == read.line() &&
             other.what() == read.what();
    };
    if (std::ranges::none_of(plan.blind_reads(), is_same)) *plan.add_blind_reads() = read;
  }
}

std::string UnseenActivities(const v1::Run& run) {
  if (run.steps() == 0) {
    return "The script finished no training step, so the plan covers only what it did before it "
           "ended.";
  }
  std::vector<std::string_view> unseen;
  if (run.activity_peaks().evaluation() == 0) unseen.emplace_back("an evaluation");
  if (run.activity_peaks().saving() == 0) unseen.emplace_back("saving a checkpoint");
  return fmt::format(
      "The plan saw {}. It does not cover {}{}a longer batch than those steps had, or memory that "
      "grows slowly.",
      Count(run.steps(), "step"), fmt::join(unseen, ", "), unseen.empty() ? "" : ", ");
}

void AddCaveats(const TrialOptions& options, const Trial& trial, const StoredTrial& stored,
                v1::Plan& plan) {
  const auto add_doubt = [&](const std::string& text) {
    plan.set_uncertain(true);
    plan.add_caveats(text);
  };
  for (const auto& [rank, report] : trial.reports) {
    if (report.outcome() == "unsettled") {
      add_doubt(fmt::format(
          "The peak of rank {} was still growing after {}, so a longer job may need more.", rank,
          Count(report.steps(), "step")));
    }
    if (rank == 0 && options.ranks.empty() && report.has_stages_known() && !report.stages_known()) {
      add_doubt(
          "The ranks of the job's other pipeline stages could not be found. Give --rank once for "
          "each stage.");
    }
  }
  if (!trial.findings.not_simulated.empty()) {
    add_doubt(fmt::format("The job used something that is not simulated: {}.",
                          fmt::join(trial.findings.not_simulated, ", ")));
  }
  if (std::ranges::any_of(stored.steps.steps(), [](const v1::Step& step) {
        return step.failed_allocation().recovered();
      })) {
    plan.add_caveats("An allocation failed, and the script handled the error and trained on.");
  }
  plan.add_caveats(UnseenActivities(stored.run));
}

}  // namespace

std::optional<v1::FailedAllocation> FatalFailure(const StoredTrial& stored) {
  for (const v1::Step& step : stored.steps.steps()) {
    if (step.has_failed_allocation() && !step.failed_allocation().recovered() && !step.finished())
      return step.failed_allocation();
  }
  return std::nullopt;
}

void DescribeTrial(const TrialOptions& options, const Trial& trial, const StoredTrial& stored,
                   v1::Plan& plan) {
  for (const auto& [number, report] : trial.reports) {
    v1::PlannedRank& rank = *plan.add_ranks() = MeasureRank(number, stored);
    for (const v1::Allowance& allowance : options.allowances.OfRank(report))
      *rank.add_allowances() = allowance;
    AddBlindReads(report, plan);
  }
  plan.set_uncertain(!plan.blind_reads().empty());
  AddCaveats(options, trial, stored, plan);
}

const v1::PlannedRank& FullestRank(const v1::Plan& plan) {
  return *std::ranges::max_element(plan.ranks(), {}, TotalBytes);
}

void WeighAgainstCapacity(v1::Plan& plan) {
  const uint64_t capacity = plan.capacity_bytes();
  uint64_t least_missing = 0;
  bool is_close = false;
  for (const v1::PlannedRank& rank : plan.ranks()) {
    plan.set_peak_bytes(std::max(plan.peak_bytes(), rank.peak_bytes()));
    plan.set_reserved_bytes(std::max(plan.reserved_bytes(), rank.reserved_bytes()));
    least_missing =
        std::max(least_missing, Excess(rank.peak_bytes() + AllowanceBytes(rank), capacity));
    is_close |= Excess(capacity, TotalBytes(rank)) < AllowanceBytes(rank);
  }
  const v1::PlannedRank& fullest = FullestRank(plan);
  if (plan.fits()) {
    plan.set_headroom_bytes(Excess(capacity, TotalBytes(fullest)));
    plan.set_depends_on_allowances(is_close);
  } else {
    plan.set_missing_bytes(Excess(TotalBytes(fullest), capacity));
    plan.set_least_missing_bytes(least_missing);
    plan.set_depends_on_allowances(!plan.cut_short() && plan.peak_bytes() <= capacity &&
                                   AllowanceBytes(fullest) > 0);
  }
}

void AddSavings(const v1::DiagnoseResponse& diagnosis, v1::Plan& plan) {
  *plan.mutable_savings() = diagnosis.savings();
  if (plan.missing_bytes() == 0 || plan.cut_short()) return;
  for (const v1::Finding& saving : plan.savings()) {
    // Each pipeline stage has findings of its own, and one change applies to all stages.
    const auto is_relieved = [&](const v1::PlannedRank& rank) {
      uint64_t saved_bytes = 0;
      for (const v1::Finding& other : plan.savings()) {
        if (other.kind() == saving.kind() && std::ranges::count(other.ranks(), rank.rank()) > 0)
          saved_bytes = std::max(saved_bytes, other.bytes());
      }
      return TotalBytes(rank) <= plan.capacity_bytes() + saved_bytes;
    };
    if (std::ranges::all_of(plan.ranks(), is_relieved) &&
        std::ranges::count(plan.sufficient_savings(), saving.kind()) == 0)
      plan.add_sufficient_savings(saving.kind());
  }
}

}  // namespace rankmem::cli
