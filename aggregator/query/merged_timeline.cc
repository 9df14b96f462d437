#include "aggregator/query/merged_timeline.h"

#include <algorithm>

namespace rankmem {
namespace {

struct Point {
  int64_t time_ns = 0;
  uint64_t bytes = 0;
  Breakdown categories{};

  void Move(int64_t to_ns, Category category, int64_t by_bytes) {
    time_ns = to_ns;
    bytes += by_bytes;
    categories[category] += by_bytes;
  }

  v1::TimelinePoint ToProto() const {
    v1::TimelinePoint point;
    point.set_time_ns(time_ns);
    point.set_bytes(bytes);
    *point.mutable_categories() = categories.ToProto();
    return point;
  }
};

void KeepHigher(Point& highest, const Point& point) {
  if (point.bytes > highest.bytes) highest = point;
}

}  // namespace

void MergedTimeline::AddRank(uint32_t rank, const std::string& host,
                             const std::vector<Chunk>& chunks, int64_t clock_offset_ns) {
  const auto [index, is_new] = host_indices_.try_emplace(host, hosts_.size());
  if (is_new) hosts_.push_back({host, {}, {}});
  hosts_[index->second].ranks.push_back(rank);
  Breakdown level;
  for (const Chunk& chunk : chunks) AddChunk(chunk, clock_offset_ns, index->second, level);
}

void MergedTimeline::AddChunk(const Chunk& chunk, int64_t clock_offset_ns, uint32_t host,
                              Breakdown& level) {
  // The allocations that are carried into a chunk may differ from those that the last one left,
  // because their categories have changed or events were lost.
  Breakdown opening;
  for (uint32_t index = 0; index < chunk.carried; ++index) {
    const Allocation& a = chunk.allocations[index];
    if (devices_.contains(a.device)) opening[a.category] += a.bytes;
  }
  if (opening != level) {
    for (const Category category : kCategories) {
      const Change change{chunk.start_ns + clock_offset_ns,
                          static_cast<int64_t>(opening[category] - level[category]), host, category,
                          /*settles=*/category == kCategories.back()};
      if (change.time_ns <= window_.start_ns) {
        hosts_[host].at_start[category] += change.bytes;
      } else {
        Add(change);
      }
    }
  }
  level = opening;
  for (const Event& event : chunk.events) {
    if (!event.adds() && !event.frees()) continue;
    const Allocation& a = chunk.allocations[event.subject];
    if (!devices_.contains(a.device)) continue;
    const auto bytes = static_cast<int64_t>(event.adds() ? a.bytes : -a.bytes);
    level[a.category] += bytes;
    // An event on the window's edge belongs to the chunk that it is in.
    if (chunk.end_ns + clock_offset_ns <= window_.start_ns && chunk.start_ns < chunk.end_ns) {
      hosts_[host].at_start[a.category] += bytes;
    } else {
      Add({event.time_ns + clock_offset_ns, bytes, host, a.category});
    }
  }
}

void MergedTimeline::Add(const Change& change) {
  if (change.time_ns < window_.start_ns) {
    hosts_[change.host].at_start[change.category] += change.bytes;
  } else if (change.time_ns <= window_.end_ns) {
    changes_.push_back(change);
  }
}

void MergedTimeline::Write(size_t max_points, v1::GetTimelineResponse& response) {
  std::ranges::stable_sort(changes_, {}, &Change::time_ns);  // keeps each rank's own order

  Point job{.time_ns = window_.start_ns};
  std::vector<Point> hosts;
  for (const Host& host : hosts_) {
    hosts.push_back({window_.start_ns, host.at_start.total(), host.at_start});
    for (const Category category : kCategories) {
      job.Move(window_.start_ns, category, static_cast<int64_t>(host.at_start[category]));
    }
  }
  std::vector<Point> host_peaks = hosts;
  Point peak = job;
  std::vector<Point> points = {job};

  const bool all_fit = changes_.size() < max_points;
  const uint64_t stretch_ns = (window_.end_ns - window_.start_ns) / max_points + 1;
  const auto stretch_of = [&](const Point& p) {
    return (p.time_ns - window_.start_ns) / stretch_ns;
  };
  for (const Change& change : changes_) {
    job.Move(change.time_ns, change.category, change.bytes);
    hosts[change.host].Move(change.time_ns, change.category, change.bytes);
    if (!change.settles) continue;
    KeepHigher(peak, job);
    KeepHigher(host_peaks[change.host], hosts[change.host]);
    if (all_fit || stretch_of(job) != stretch_of(points.back())) {
      points.push_back(job);
    } else {
      KeepHigher(points.back(), job);
    }
  }

  response.set_start_time_ns(window_.start_ns);
  response.set_end_time_ns(window_.end_ns);
  for (const Point& point : points) *response.add_points() = point.ToProto();
  *response.mutable_peak() = peak.ToProto();
  for (size_t i = 0; i < hosts_.size(); ++i) {
    v1::HostPeak& host = *response.add_hosts();
    host.set_host(hosts_[i].name);
    host.mutable_ranks()->Add(hosts_[i].ranks.begin(), hosts_[i].ranks.end());
    *host.mutable_peak() = host_peaks[i].ToProto();
  }
}

}  // namespace rankmem
