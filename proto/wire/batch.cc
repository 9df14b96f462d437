#include "proto/wire/batch.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

namespace rankmem::wire {
namespace {

constexpr size_t kRowWeight = 48;
constexpr size_t kMaxBatchWeight = kMaxBatchRows * kRowWeight;  // about 2 MiB

// One number holds a count for each of these columns, so that an event takes one addition.
constexpr std::array kCountedColumns = {
    std::pair(&Layout::allocation, &Rows::allocations), std::pair(&Layout::size, &Rows::sizes),
    std::pair(&Layout::site, &Rows::sites), std::pair(&Layout::device, &Rows::devices),
    std::pair(&Layout::value, &Rows::values)};
constexpr size_t kCountBits = 64 / kCountedColumns.size();
constexpr uint64_t kMaxCount = (uint64_t{1} << kCountBits) - 1;
constexpr auto kCountsOfKind = [] {
  std::array<uint64_t, kLayouts.size()> counts{};
  for (size_t kind = 0; kind < counts.size(); ++kind) {
    for (size_t i = 0; i < kCountedColumns.size(); ++i) {
      if (kLayouts[kind].*kCountedColumns[i].first) counts[kind] |= uint64_t{1} << (i * kCountBits);
    }
  }
  return counts;
}();

bool HaveEqualLengths(const v1::SiteColumns& sites) {
  const int rows = sites.parents_size();
  return sites.kinds_size() == rows && sites.names_size() == rows && sites.files_size() == rows &&
         sites.lines_size() == rows && sites.columns_size() == rows;
}

}  // namespace

void BatchWriter::Restart(const v1::Checkpoint& resync) {
  *batch_.mutable_checkpoint() = resync;
  next_allocation_ = resync.next_allocation();
  time_ns_ = resync.time_ns() - resync.time_ns() % time_unit_ns_;
  batch_.mutable_checkpoint()->set_time_ns(time_ns_);
  weight_ += kRowWeight;
}

void BatchWriter::AddText(std::string text) {
  weight_ += kRowWeight + text.size();
  batch_.add_texts(std::move(text));
}

void BatchWriter::AddSite(const SiteRow& site) {
  v1::SiteColumns& columns = *batch_.mutable_sites();
  columns.add_parents(site.parent);
  columns.add_kinds(site.kind);
  columns.add_names(site.name);
  columns.add_files(site.file);
  columns.add_lines(site.line);
  columns.add_columns(site.column);
  weight_ += kRowWeight;
}

void BatchWriter::SetPlacement(v1::Placement placement) {
  weight_ += kRowWeight + placement.ByteSizeLong();
  *batch_.mutable_placement() = std::move(placement);
}

void BatchWriter::AddShape(uint64_t allocation, uint32_t site) {
  batch_.mutable_shapes()->add_allocations(allocation);
  batch_.mutable_shapes()->add_sites(site);
  weight_ += kRowWeight;
}

void BatchWriter::AddEvent(const Event& event) {
  v1::EventColumns& columns = *batch_.mutable_events();
  if (columns.kinds().empty()) {
    columns.set_base_time_ns(time_ns_);
    columns.set_time_unit_ns(time_unit_ns_);
  }
  const int64_t delta = (std::max(event.time_ns, time_ns_) - time_ns_) / time_unit_ns_;
  time_ns_ += delta * time_unit_ns_;
  columns.add_kinds(event.kind);
  columns.add_time_deltas(delta);

  const Layout& layout = kLayouts[event.kind];
  if (layout.new_allocation) ++next_allocation_;
  if (layout.allocation) columns.add_allocations(next_allocation_ - event.allocation);
  if (layout.size) columns.add_sizes(event.bytes);
  if (layout.site) columns.add_sites(event.site);
  if (layout.device) columns.add_devices(event.device);
  if (layout.value) columns.add_values(event.value);
  weight_ += kRowWeight;
  step_ended_ = event.kind == v1::EVENT_KIND_END_STEP;
}

void BatchWriter::EndWith(v1::Layout layout) {
  *batch_.mutable_layout() = std::move(layout);
  weight_ += kMaxBatchWeight;
}

void BatchWriter::EndWith(v1::FailureDetail failure) {
  *batch_.mutable_failure() = std::move(failure);
  weight_ += kMaxBatchWeight;
}

void BatchWriter::EndWith(v1::Census census) {
  *batch_.mutable_census() = std::move(census);
  weight_ += kMaxBatchWeight;
}

bool BatchWriter::full() const { return step_ended_ || weight_ >= kMaxBatchWeight; }

v1::Batch BatchWriter::Take() {
  batch_.set_sequence(++sequence_);
  weight_ = 0;
  step_ended_ = false;
  return std::exchange(batch_, {});
}

bool HasRoom(const v1::IngestRequest& request, size_t request_bytes) {
  // A request stays small, so that it does not keep other ranks waiting.
  constexpr int kMaxBatches = 256;
  constexpr size_t kMaxBytes = size_t{256} << 10U;
  return request.batches().empty() ||
         (request.batches_size() < kMaxBatches && request_bytes <= kMaxBytes);
}

bool AddIfRoom(v1::IngestRequest& request, size_t& request_bytes, const v1::Batch& batch) {
  request_bytes += batch.ByteSizeLong();
  if (!HasRoom(request, request_bytes)) return false;
  *request.add_batches() = batch;
  return true;
}

Rows RowsIn(const v1::EventColumns& columns) {
  return {columns.kinds_size(), columns.allocations_size(), columns.sizes_size(),
          columns.sites_size(), columns.devices_size(),     columns.values_size()};
}

Rows RowsOfFirst(const v1::EventColumns& columns, int events) {
  Rows rows{.events = events};
  for (std::span kinds(columns.kinds().data(), events); !kinds.empty();) {
    const std::span some = kinds.first(std::min<size_t>(kinds.size(), kMaxCount));
    uint64_t counts = 0;
    for (const int kind : some) counts += kCountsOfKind[kind];
    for (size_t i = 0; i < kCountedColumns.size(); ++i)
      rows.*kCountedColumns[i].second += static_cast<int>(counts >> (i * kCountBits) & kMaxCount);
    kinds = kinds.subspan(some.size());
  }
  return rows;
}

size_t CountEvents(const v1::Batch& batch) {
  return batch.events().kinds_size() + batch.repetition().timing().deltas().size();
}

bool EndsStep(const v1::EventColumns& columns) {
  return !columns.kinds().empty() &&
         columns.kinds(columns.kinds_size() - 1) == v1::EVENT_KIND_END_STEP;
}

bool HasOnlyEvents(const v1::Batch& batch) {
  return !batch.events().kinds().empty() && !batch.has_checkpoint() && batch.texts().empty() &&
         batch.sites().parents().empty() && batch.ending() == v1::ENDING_UNSPECIFIED &&
         batch.lost_events() == 0 && !batch.has_layout() && !batch.has_failure() &&
         !batch.has_placement() && !batch.has_shapes() && !batch.has_census();
}

absl::Status CheckColumns(const v1::Batch& batch) {
  const v1::EventColumns& events = batch.events();
  for (const int kind : events.kinds()) {
    if (kind <= v1::EVENT_KIND_UNSPECIFIED || kind > v1::EventKind_MAX) {
      return absl::InvalidArgumentError("the batch has an event of the unknown kind " +
                                        std::to_string(kind));
    }
  }
  const bool consistent = HaveEqualLengths(batch.sites()) &&
                          batch.shapes().allocations_size() == batch.shapes().sites_size() &&
                          events.time_deltas_size() == events.kinds_size() &&
                          RowsIn(events) == RowsOfFirst(events, events.kinds_size());
  return consistent ? absl::OkStatus()
                    : absl::InvalidArgumentError(
                          "the lengths of the batch's columns do not match its events");
}

}  // namespace rankmem::wire
