#include "aggregator/diagnose/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "aggregator/model/largest.h"
#include "aggregator/model/usage_parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"
#include "aggregator/query/layouts.h"

namespace rankmem::diagnose {
namespace {

constexpr size_t kMaxSites = 20;

bool IsSame(const v1::Finding& a, const v1::Finding& b) {
  const bool same_line = a.sites().empty() || b.sites().empty()
                             ? a.sites().empty() == b.sites().empty()
                             : IsSameLine(a.sites(0), b.sites(0));
  return a.kind() == b.kind() && a.cause() == b.cause() && a.recovered() == b.recovered() &&
         same_line && (a.device() == "cpu") == (b.device() == "cpu");
}

// Under a framework, all memory has the same line of the user's.
bool IsSameCall(const v1::Site& a, const v1::Site& b) {
  return IsSameLine(a, b) && a.library_frame().file() == b.library_frame().file() &&
         a.library_frame().line() == b.library_frame().line();
}

const char* LimitOf(const v1::Step& step) {
  if (step.has_gpu_usage()) return "the GPU will be full";
  return step.host_usage().cgroup_limit() ? "the job will reach its cgroup's memory limit"
                                          : "the host's memory will be full";
}

std::set<uint32_t> RanksOutOfMemory(const std::vector<v1::Finding>& findings) {
  std::set<uint32_t> ranks;
  for (const v1::Finding& finding : findings) {
    if (finding.kind() == "out_of_memory" && !finding.recovered())
      ranks.insert(finding.ranks().begin(), finding.ranks().end());
  }
  return ranks;
}

}  // namespace

v1::Finding NewFinding(std::string_view kind, uint32_t rank, Device device, uint64_t bytes) {
  v1::Finding finding;
  finding.set_kind(std::string(kind));
  finding.add_ranks(rank);
  finding.set_device(DeviceName(device));
  finding.set_bytes(bytes);
  return finding;
}

bool IsSameLine(const v1::Site& a, const v1::Site& b) {
  return a.line() == b.line() && a.file() == b.file();
}

void SetSites(const std::vector<v1::Site>& sites, v1::Finding& finding) {
  finding.clear_sites();
  AddSites(sites, finding);
}

void AddSites(const std::vector<v1::Site>& sites, v1::Finding& finding) {
  for (v1::Site& site : query::MergeByLine(sites)) {
    if (std::cmp_greater_equal(finding.sites_size(), kMaxSites)) return;
    const bool is_listed = std::ranges::any_of(finding.sites(), [&](const v1::Site& listed) {
      return query::LineKeyOf(listed) == query::LineKeyOf(site);
    });
    if (!is_listed) *finding.add_sites() = std::move(site);
  }
}

v1::Site SiteOfLine(const SiteTable& sites, SiteId site, uint64_t bytes,
                    std::string_view category) {
  v1::Site line = query::GroupBySite({{.site = site, .bytes = bytes}}, sites)[0];
  line.set_category(std::string(category));
  return line;
}

void AddStepsLeft(const Evidence& evidence, std::vector<v1::Finding>& findings) {
  const std::set<uint32_t> without_room = RanksOutOfMemory(findings);
  const auto series_of = [&](const v1::Finding& finding) {
    std::vector<const TimeSeries*> affected;
    for (const TimeSeries& series : evidence.all_series()) {
      const bool on_device =
          finding.device() == "cpu"
              ? series.device == kCpu
              : &series == &evidence.MainSeriesOf(series.rank) && series.device != kCpu;
      if (finding.bytes_per_step() > 0 && on_device && !without_room.contains(series.rank) &&
          std::ranges::binary_search(finding.ranks(), series.rank))
        affected.push_back(&series);
    }
    return affected;
  };
  std::map<std::pair<std::string, int64_t>, uint64_t> rates;  // by host, and by rank for a GPU
  const auto rate_at = [&](const TimeSeries& series) -> uint64_t& {
    return rates[{series.latest.host(), series.device == kCpu ? -1 : int64_t{series.rank}}];
  };
  for (const v1::Finding& finding : findings) {
    for (const TimeSeries* series : series_of(finding))
      rate_at(*series) += finding.bytes_per_step();
  }
  for (v1::Finding& finding : findings) {
    const char* limit = nullptr;
    for (const TimeSeries* series : series_of(finding)) {
      const std::optional<uint64_t> room_bytes = HeadroomOf(series->latest);
      if (!room_bytes || (limit && *room_bytes / rate_at(*series) >= finding.steps_left()))
        continue;
      finding.set_steps_left(*room_bytes / rate_at(*series));
      limit = LimitOf(series->latest);
    }
    if (!limit) continue;
    *finding.mutable_summary() += fmt::format(" If the growth goes on at this rate, {} after {}.",
                                              limit, Count(finding.steps_left(), "more step"));
  }
}

void Findings::Add(v1::Finding finding) {
  const auto same =
      std::ranges::find_if(findings_, [&](const v1::Finding& f) { return IsSame(f, finding); });
  if (same != findings_.end()) {
    if (finding.bytes() > same->bytes()) {
      same->Swap(&finding);
      same->mutable_ranks()->Swap(finding.mutable_ranks());
    }
    same->mutable_ranks()->MergeFrom(finding.ranks());
  } else if (std::cmp_less(std::ranges::count(findings_, finding.kind(), &v1::Finding::kind),
                           kMaxOfAKind)) {
    findings_.push_back(std::move(finding));
  }
}

bool Findings::Has(std::string_view kind, uint32_t rank, Device device) const {
  return std::ranges::any_of(findings_, [&](const v1::Finding& finding) {
    return finding.kind() == kind && finding.device() == DeviceName(device) &&
           std::ranges::count(finding.ranks(), rank) > 0;
  });
}

uint64_t Findings::BytesExplained(std::string_view kind, uint32_t rank,
                                  const std::vector<v1::Site>& sites) const {
  uint64_t bytes = 0;
  for (const v1::Site& site : sites) {
    const auto names = [&](const v1::Finding& finding) {
      return finding.kind() == kind && std::ranges::count(finding.ranks(), rank) > 0 &&
             std::ranges::any_of(finding.sites(),
                                 [&](const v1::Site& named) { return IsSameCall(named, site); });
    };
    if (std::ranges::any_of(findings_, names)) bytes += site.bytes();
  }
  return bytes;
}

std::vector<v1::Finding> Findings::Take() {
  for (v1::Finding& finding : findings_) {
    const std::set<uint32_t> ranks(finding.ranks().begin(), finding.ranks().end());
    finding.mutable_ranks()->Assign(ranks.begin(), ranks.end());
  }
  return std::move(findings_);
}

void ExamineLargest(std::vector<Candidate> candidates,
                    absl::FunctionRef<std::optional<v1::Finding>(const TimeSeries&)> examine,
                    Findings& findings) {
  std::vector<std::pair<Candidate, std::optional<v1::Finding>>> examined;
  for (const Candidate& candidate : Largest(std::move(candidates), &Candidate::size)) {
    const auto alike = std::ranges::find_if(examined, [&](const auto& earlier) {
      return (earlier.first.series->device == kCpu) == (candidate.series->device == kCpu) &&
             earlier.first.size - candidate.size <= earlier.first.size / 10;
    });
    if (examined.size() < kMaxRanksInDetail ||
        (alike == examined.end() && examined.size() < 2 * kMaxRanksInDetail)) {
      examined.emplace_back(candidate, examine(*candidate.series));
    } else if (alike != examined.end()) {
      if (std::optional<v1::Finding>& finding = alike->second)
        finding->add_ranks(candidate.series->rank);
    }
  }
  for (auto& [candidate, finding] : examined) {
    if (finding) findings.Add(*std::move(finding));
  }
}

}  // namespace rankmem::diagnose
