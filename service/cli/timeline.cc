#include <fmt/format.h>

#include "aggregator/model/status_macros.h"
#include "service/cli/output.h"
#include "service/cli/text.h"
#include "service/cli/views.h"

namespace rankmem::cli {
namespace {

constexpr uint32_t kPointsOnScreen = 24;
constexpr uint64_t kBarWidth = 50;

std::string ChartView(const v1::GetTimelineResponse& timeline) {
  const uint64_t peak_bytes = std::max<uint64_t>(timeline.peak().bytes(), 1);
  Table table({{"time"}, {"in use"}, {"", kLeft}});
  for (const v1::TimelinePoint& point : timeline.points()) {
    const double share = static_cast<double>(point.bytes()) / static_cast<double>(peak_bytes);
    table.AddRow({Duration(point.time_ns() - timeline.start_time_ns()), Bytes(point.bytes()),
                  std::string(static_cast<size_t>(std::min(share, 1.0) * kBarWidth), '#')});
  }
  return table.ToString(2);
}

std::string HostsView(const v1::GetTimelineResponse& timeline) {
  if (timeline.hosts_size() < 2) return "";
  Table table({{"host", kLeft}, {"ranks", kLeft}, {"peak"}, {"time"}});
  for (const v1::HostPeak& host : timeline.hosts()) {
    table.AddRow(
        {host.host(), Ranges({host.ranks().data(), static_cast<size_t>(host.ranks_size())}),
         Bytes(host.peak().bytes()), Duration(host.peak().time_ns() - timeline.start_time_ns())});
  }
  return "\n" + table.ToString(2);
}

}  // namespace

absl::Status Timeline(const Query& query, std::optional<uint32_t> points) {
  auto request = RequestFor<v1::GetTimelineRequest>(query);
  request.set_max_points(points.value_or(query.json ? 0 : kPointsOnScreen));
  RANKMEM_ASSIGN_OR_RETURN(const auto timeline,
                           Connect(query.source).Call(&Stub::GetTimeline, request));
  if (query.json) return PrintJson(timeline);
  return Print(fmt::format("{}, {}: the peak is {}{}.\n\n{}{}",
                           Heading(timeline.run(), timeline.attempt(), timeline.step()),
                           query.rank ? fmt::format("rank {}", *query.rank) : "all ranks together",
                           Bytes(timeline.peak().bytes()),
                           timeline.complete() ? "" : " (incomplete)", ChartView(timeline),
                           HostsView(timeline)) +
               NoticesView(timeline.notices()));
}

}  // namespace rankmem::cli
