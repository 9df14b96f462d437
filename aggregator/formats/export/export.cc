#include "aggregator/formats/export/export.h"

#include <algorithm>
#include <array>

#include "aggregator/formats/export/writers.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/model/words.h"

namespace rankmem::exporting {
namespace {

struct Format {
  std::string_view name;
  absl::Status (*write)(const ExportTask&);
  bool one_device;
};

constexpr auto kFormats = std::to_array<Format>({
    {"perfetto", WritePerfetto, false},
    {"csv", WriteCsv, false},
    {"snapshot", WriteSnapshot, true},
    {"timeline", WriteTimeline, true},
    {"raw", WriteRawTimeline, true},
});

std::string DescribeContent(const history::StepFilter& steps, const std::string& device) {
  return fmt::format(
      "{} of {}{}",
      steps.first_step == steps.last_step ? fmt::format("step {}", steps.first_step) : "all steps",
      steps.rank ? fmt::format("rank {}", *steps.rank) : "all ranks",
      device.empty() ? "" : " on " + device);
}

}  // namespace

absl::StatusOr<v1::ExportRunResponse> Export(history::Reader& history,
                                             const v1::ExportRunRequest& request, Sink sink) {
  const auto* format = std::ranges::find(kFormats, request.format(), &Format::name);
  if (format == kFormats.end()) {
    return absl::InvalidArgumentError(
        fmt::format("'{}' is not an export format; use perfetto, csv, snapshot, timeline or raw",
                    request.format()));
  }
  query::Selector selector = query::SelectorOf(request);
  RANKMEM_ASSIGN_OR_RETURN(const query::PeakSelection selection,
                           query::SelectPeak(history, selector));
  history::StepFilter steps{selection.attempt.id, selector.step.value_or(0),
                            selector.step.value_or(history::kLastStep), selector.rank,
                            selector.device.empty() ? DeviceRange{} : selection.devices};
  if (format->one_device) {
    steps.rank = selection.peak.key.rank;
    steps.devices = {selection.peak.device, selection.peak.device};
    selector.device = DeviceName(selection.peak.device);
  }
  RANKMEM_ASSIGN_OR_RETURN(const SiteTable sites, history.ReadSites(selection.attempt.run));
  Output output(std::move(sink));
  RANKMEM_RETURN_IF_ERROR(format->write({history, selection, sites, steps, output}));
  output.Flush();
  RANKMEM_ASSIGN_OR_RETURN(const int64_t missing, history.CountStepsWithoutEvents(steps));
  v1::ExportRunResponse last;
  last.set_content(DescribeContent(steps, selector.device));
  if (missing > 0 && format->write != WriteCsv) {
    *last.mutable_content() += fmt::format(
        ", except for {} whose detail has been deleted or never arrived,", Count(missing, "step"));
  }
  if (!output.remark.empty())
    *last.mutable_content() +=
        fmt::format("{} {},", last.content().ends_with(',') ? "" : ",", output.remark);
  notices::Attach(selection.notices, last);
  return last;
}

}  // namespace rankmem::exporting
