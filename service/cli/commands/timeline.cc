// `rankmem timeline` charts the memory in use over one step, for one rank or for all together.

#include <fmt/format.h>

#include "aggregator/model/status_macros.h"
#include "service/cli/commands/query.h"
#include "service/cli/render/output.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

struct TimelineFlags : Query {
  std::optional<uint32_t> points;
};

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
    table.AddRow({host.host(), Ranges(AsSpan(host.ranks())), Bytes(host.peak().bytes()),
                  Duration(host.peak().time_ns() - timeline.start_time_ns())});
  }
  return "\n" + table.ToString(2);
}

absl::Status Timeline(const TimelineFlags& flags) {
  auto request = RequestFor<v1::GetTimelineRequest>(flags);
  request.set_max_points(flags.points.value_or(flags.json ? 0 : kPointsOnScreen));
  RANKMEM_ASSIGN_OR_RETURN(const auto timeline,
                           Connect(flags.source).Call(&Stub::GetTimeline, request));
  if (flags.json) return PrintJson(timeline);
  return Print(fmt::format("{}, {}: the peak is {}{}.\n\n{}{}",
                           Heading(timeline.run(), timeline.attempt(), timeline.step()),
                           flags.rank ? fmt::format("rank {}", *flags.rank) : "all ranks together",
                           Bytes(timeline.peak().bytes()),
                           timeline.complete() ? "" : " (incomplete)", ChartView(timeline),
                           HostsView(timeline)) +
               NoticesView(timeline.notices()));
}

}  // namespace

void AddTimelineCommand(CommandLine& line) {
  auto [command, flags] = line.Add(
      "timeline", "Chart how the allocated memory rises and falls during a step.", Timeline);
  AddQueryFlags(command, flags, {kJson, kRunName, kAttempt, kDevice});
  AddNumber(command, "--rank", flags.rank, "Chart only this rank (default: the sum of all ranks).");
  AddFlags(command, flags, {kPeakStep});
  AddNumber(command, "--points", flags.points,
            fmt::format("Show at most this many points in time (default {}, or 1000 in JSON).",
                        kPointsOnScreen));
  SetDetails(command,
             "Each point is the highest value in its part of the step, so the chart always "
             "includes the peak. For a job on several hosts, the peak of each host follows.",
             {"rankmem timeline demo --rank 0 --step 7"});
}

}  // namespace rankmem::cli
