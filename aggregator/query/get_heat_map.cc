#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "aggregator/model/status_macros.h"
#include "aggregator/query/queries.h"
#include "aggregator/query/selection.h"

namespace rankmem::query {
namespace {

constexpr uint32_t kDefaultRows = 128;
constexpr uint32_t kDefaultColumns = 200;
constexpr uint64_t kMaxCells = 40'000;  // which keeps the response below gRPC's usual 4 MiB

uint64_t DivideUp(uint64_t count, uint64_t by) { return count / by + (count % by > 0 ? 1 : 0); }

bool Outranks(const history::PeakRecord& a, const history::PeakRecord& b) {
  return std::tie(b.bytes, a.step, a.rank, a.device) < std::tie(a.bytes, b.step, b.rank, b.device);
}

absl::Status AddCell(history::Reader& history, int64_t attempt, const history::PeakRecord& peak,
                     v1::GetHeatMapResponse& response) {
  RANKMEM_ASSIGN_OR_RETURN(const auto rows,
                           history.ReadSteps({.attempt = attempt,
                                              .first_step = peak.step,
                                              .last_step = peak.step,
                                              .rank = peak.rank,
                                              .devices = {peak.device, peak.device}}));
  for (const history::StepRecord& row : rows) {
    v1::HeatMapCell& cell = *response.add_cells();
    cell.set_rank(peak.rank);
    cell.set_step(peak.step);
    cell.set_device(row.summary.device());
    cell.set_peak_bytes(peak.bytes);
    *cell.mutable_at_peak() = row.summary.at_peak();
    cell.set_complete(row.summary.complete());
  }
  return absl::OkStatus();
}

void CompareCellsWithPeers(const PeerGroups& peers, v1::GetHeatMapResponse& response) {
  if (peers.all().size() < 2) return;
  std::map<std::pair<uint64_t, size_t>, std::vector<v1::HeatMapCell*>> by_column_and_group;
  for (v1::HeatMapCell& cell : *response.mutable_cells()) {
    const uint64_t column = (cell.step() - response.first_step()) / response.steps_per_column();
    by_column_and_group[{column, peers.IndexOf(cell.rank())}].push_back(&cell);
  }
  for (auto& [key, cells] : by_column_and_group) {
    std::ranges::sort(cells, {}, &v1::HeatMapCell::peak_bytes);
    for (v1::HeatMapCell* cell : cells) {
      cell->set_peer_group(peers.all()[key.second].name);
      cell->set_peer_median_bytes(cells[(cells.size() - 1) / 2]->peak_bytes());
    }
  }
}

}  // namespace

absl::StatusOr<v1::GetHeatMapResponse> GetHeatMap(history::Reader& history,
                                                  const v1::GetHeatMapRequest& request) {
  RANKMEM_ASSIGN_OR_RETURN(const Selection selection, Select(history, SelectorOf(request)));
  const history::StepFilter filter{
      .attempt = selection.attempt.id,
      .first_step = request.first_step(),
      .last_step = request.has_last_step() ? request.last_step() : history::kLastStep,
      .devices = selection.devices};
  RANKMEM_ASSIGN_OR_RETURN(const auto range, history.FindStepRange(filter));
  const auto [first, last] = range.value_or(std::pair(filter.first_step, filter.first_step));
  const uint64_t ranks = selection.attempt.world_size;
  const uint64_t steps = last - first + 1;
  const uint64_t ranks_per_row =
      DivideUp(ranks, request.max_rows() > 0 ? request.max_rows() : kDefaultRows);
  const uint64_t steps_per_column =
      DivideUp(steps, request.max_columns() > 0 ? request.max_columns() : kDefaultColumns);
  const uint64_t rows = DivideUp(ranks, ranks_per_row);
  const uint64_t columns = DivideUp(steps, steps_per_column);
  if (rows * columns > kMaxCells) {
    return absl::InvalidArgumentError(
        fmt::format("a heat map of {} rows by {} columns exceeds the limit of {} cells; lower "
                    "max_rows or max_columns",
                    rows, columns, kMaxCells));
  }

  v1::GetHeatMapResponse response;
  response.set_run(request.run());
  notices::Attach(selection.notices, response);
  response.set_attempt(selection.attempt.number);
  response.set_world_size(ranks);
  response.set_first_step(first);
  response.set_last_step(last);
  response.set_ranks_per_row(ranks_per_row);
  response.set_steps_per_column(steps_per_column);
  std::vector<std::optional<history::PeakRecord>> grid(rows * columns);
  RANKMEM_RETURN_IF_ERROR(history.VisitPeaks(filter, [&](const history::PeakRecord& peak) {
    auto& cell = grid.at((peak.step - response.first_step()) / steps_per_column * rows +
                         peak.rank / ranks_per_row);
    if (!cell || Outranks(peak, *cell)) cell = peak;
  }));
  for (const auto& cell : grid) {
    if (cell) RANKMEM_RETURN_IF_ERROR(AddCell(history, selection.attempt.id, *cell, response));
  }
  CompareCellsWithPeers(PeersOf(selection), response);
  return response;
}

}  // namespace rankmem::query
