// The first rank to vanish, and what it held then. The launcher stops the others afterwards, or
// they fail in their next collective.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "aggregator/diagnose/checks.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

// A rank that is out of reach for longer than this, while others are not, has gone with its relay.
constexpr int64_t kSilenceNs = 10'000'000'000;

// How long torchrun, Slurm and Kubernetes wait between SIGTERM and SIGKILL.
constexpr int64_t kGraceNs = 30'000'000'000;

bool WasAskedToStop(const v1::Rank& rank) {
  return rank.signal() == SIGTERM || rank.signal() == SIGINT || rank.signal() == SIGHUP;
}

// When the rank that was heard from last is known to have been alive. That is earlier than when it
// was heard from if its steps have waited in a spool, and were stored after the job had ended.
int64_t LastAliveNs(Evidence& evidence) {
  if (evidence.ranks().empty()) return 0;
  const history::RankRecord& row =
      *std::ranges::max_element(evidence.ranks(), {}, &history::RankRecord::heard_ns);
  int64_t alive_ns =
      row.description.ending() == v1::ENDING_UNSPECIFIED ? 0 : row.description.end_time_ns();
  for (const history::StepRecord& step :
       evidence.Steps({.first_step = std::max<uint64_t>(row.steps, 1) - 1,
                       .last_step = row.steps,
                       .rank = row.description.rank()}))
    alive_ns = std::max(alive_ns, step.summary.end_time_ns());
  return std::min(alive_ns, row.heard_ns);
}

bool HasVanished(const v1::Rank& rank, int64_t last_alive_ns) {
  if (rank.ending() == v1::ENDING_UNSPECIFIED)
    return rank.end_time_ns() > 0 && last_alive_ns - rank.end_time_ns() > kSilenceNs;
  const bool by_itself = rank.has_signal() && rank.signal() == 0;
  return rank.ending() == v1::ENDING_VANISHED && !by_itself && !WasAskedToStop(rank);
}

// A launcher's SIGKILL follows its SIGTERM, or a failure. Without the signal, any earlier end may
// have been the cause.
bool FollowsFrom(const v1::Rank& rank, const history::RankRecord& row) {
  const v1::Rank& other = row.description;
  if (other.ending() == v1::ENDING_UNSPECIFIED || other.end_time_ns() >= rank.end_time_ns())
    return false;
  const bool ran_out =
      other.has_failed_allocation() && other.failed_allocation().step() == row.steps;
  // NCCL's watchdog aborts a rank whose peers have gone.
  if (!rank.has_signal() || rank.signal() == SIGABRT || ran_out) return true;
  const int64_t later_ns = rank.end_time_ns() - other.end_time_ns();
  const bool after_grace = later_ns > kGraceNs - kSilenceNs / 2 && later_ns < kGraceNs + kSilenceNs;
  return after_grace || (WasAskedToStop(other) && later_ns > kSilenceNs);
}

std::string HowOf(const v1::Rank& rank) {
  if (rank.ending() == v1::ENDING_UNSPECIFIED)
    return "went out of reach with its relay, as when its container is killed,";
  if (!rank.has_signal()) return "vanished without a word";
  return rank.signal() == SIGKILL ? "was killed by SIGKILL"
                                  : fmt::format("died of signal {}", rank.signal());
}

std::string HostOf(const v1::HostUsage& host) {
  if (!host.has_process_bytes() || !host.has_limit_used_bytes()) return "";
  return fmt::format(
      " When last read, it had {} of host memory and its workers {}; {} of the {}'s {} were in "
      "use.",
      Bytes(host.process_bytes()),
      host.has_workers_bytes() ? Bytes(host.workers_bytes()) : "an unknown amount",
      Bytes(host.limit_used_bytes()), host.cgroup_limit() ? "cgroup" : "host",
      Bytes(host.limit_bytes()));
}

v1::Finding Describe(Evidence& evidence, const history::RankRecord& row) {
  const v1::Rank& rank = row.description;
  const std::vector<history::StepRecord> last =
      evidence.Steps({.first_step = row.steps, .last_step = row.steps, .rank = rank.rank()});
  const auto fullest = std::ranges::max_element(
      last, {}, [](const history::StepRecord& step) { return step.summary.end_bytes(); });
  const bool known = fullest != last.end();

  v1::Finding finding = NewFinding("killed", rank.rank(), known ? fullest->device : kCpu,
                                   known ? fullest->summary.end_bytes() : 0);
  finding.set_step(row.steps);
  finding.set_summary(
      fmt::format("It was the first rank to go, and {} in step {}", HowOf(rank), row.steps) +
      (known ? fmt::format(", with {} in tensors.", Bytes(finding.bytes())) +
                   HostOf(last[0].summary.host_usage())
             : "."));
  if (const auto chunk = evidence.LastChunk(rank.rank(), row.steps); chunk && known) {
    SetSites(query::GroupBySite(PartsAfter(*chunk, chunk->events.size(), fullest->device),
                                evidence.sites()),
             finding);
  }
  const bool crashed = rank.has_signal() && rank.signal() != SIGKILL;
  finding.set_advice(
      crashed
          ? "That is a crash, and seldom one for lack of memory: see the rank's own log."
          : "The kernel kills a process when its host or cgroup runs out of memory; `dmesg` says "
            "if it did. Free what these lines hold, use fewer loader workers, or raise the limit.");
  return finding;
}

}  // namespace

void FindKilled(Evidence& evidence, Findings& problems) {
  const int64_t last_alive_ns = LastAliveNs(evidence);
  const history::RankRecord* first = nullptr;
  for (const history::RankRecord& row : evidence.ranks()) {
    const bool earlier =
        first == nullptr || row.description.end_time_ns() < first->description.end_time_ns();
    if (earlier && HasVanished(row.description, last_alive_ns)) first = &row;
  }
  if (!first) return;
  const auto is_cause = [&](const history::RankRecord& row) {
    return FollowsFrom(first->description, row);
  };
  if (std::ranges::none_of(evidence.ranks(), is_cause)) problems.Add(Describe(evidence, *first));
}

}  // namespace rankmem::diagnose
