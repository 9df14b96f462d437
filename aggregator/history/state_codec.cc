#include "aggregator/history/state_codec.h"

#include <algorithm>

#include "aggregator/history/codec.h"
#include "aggregator/history/packed_columns.h"
#include "proto/wire/parse_batch.h"
#include "rankmem/store/v1/store.pb.h"

namespace rankmem::history {
namespace {

Category CategoryAt(uint32_t position) {
  return position < kCategories.size() ? kCategories[position] : Category::kUnknown;
}

store::v1::DeviceState Encode(const DeviceFacts& facts) {
  store::v1::DeviceState row;
  if (facts.reserved_bytes) row.set_reserved_bytes(*facts.reserved_bytes);
  if (facts.allocated_bytes) row.set_allocated_bytes(*facts.allocated_bytes);
  row.set_peak_reserved_bytes(facts.peak_reserved_bytes);
  if (!facts.failure) return row;
  const Failure& failure = *facts.failure;
  row.set_failed_bytes(failure.bytes);
  row.set_failed_site(failure.site);
  row.set_events_before_failure(failure.events_before);
  if (failure.reserved_bytes) row.set_reserved_bytes_at_failure(*failure.reserved_bytes);
  if (failure.device_free_bytes) row.set_device_free_bytes_at_failure(*failure.device_free_bytes);
  if (failure.reading) *row.mutable_failure_reading() = *failure.reading;
  return row;
}

DeviceFacts Decode(const store::v1::DeviceState& row) {
  DeviceFacts facts;
  if (row.has_reserved_bytes()) facts.reserved_bytes = row.reserved_bytes();
  if (row.has_allocated_bytes()) facts.allocated_bytes = row.allocated_bytes();
  facts.peak_reserved_bytes = row.peak_reserved_bytes();
  if (!row.has_failed_bytes()) return facts;
  Failure failure{row.failed_bytes(), row.failed_site(), row.events_before_failure()};
  if (row.has_reserved_bytes_at_failure()) failure.reserved_bytes = row.reserved_bytes_at_failure();
  if (row.has_device_free_bytes_at_failure())
    failure.device_free_bytes = row.device_free_bytes_at_failure();
  if (row.has_failure_reading()) failure.reading = row.failure_reading();
  facts.failure = failure;
  return facts;
}

uint32_t FactsOf(const Allocation& a) {
  const uint32_t given = a.given ? static_cast<uint32_t>(*a.given) + 1 : 0;
  return (a.from_gradient ? 1U : 0U) | (a.freed_in_call ? 2U : 0U) |
         static_cast<uint32_t>(a.role) << 2U | static_cast<uint32_t>(a.proven) << 6U | given << 10U;
}

void SetFacts(Allocation& a, uint32_t facts) {
  a.from_gradient = (facts & 1U) != 0;
  a.freed_in_call = (facts & 2U) != 0;
  a.role = static_cast<v1::Role>(facts >> 2U & 15U);
  a.proven = CategoryAt(facts >> 6U & 15U);
  if (const uint32_t given = facts >> 10U; given > 0) a.given = CategoryAt(given - 1);
}

// Version 1 of the store has a message for each allocation.
void SetFacts(Allocation& a, const store::v1::AllocationState& row) {
  a.id = row.id();
  a.role = row.role();
  if (row.has_given()) a.given = CategoryAt(row.given());
  a.proven = CategoryAt(row.proven());
  a.from_gradient = row.from_gradient();
  a.freed_in_call = row.freed_in_call();
}

// Adds to the allocations what their SegmentDetail leaves out. Returns false if that does not fit.
bool AddFacts(const store::v1::StreamState& message, std::vector<Allocation>& allocations) {
  const auto rows = static_cast<int>(allocations.size());
  if (message.allocations_size() == rows) {
    for (int row = 0; row < rows; ++row) SetFacts(allocations[row], message.allocations(row));
    return true;
  }
  if (message.id_deltas_size() != rows || message.facts_size() != rows) return false;
  uint64_t id = 0;
  for (int row = 0; row < rows; ++row) {
    allocations[row].id = id += message.id_deltas(row);
    SetFacts(allocations[row], message.facts(row));
  }
  return true;
}

void EncodeOpenChunk(const Chunk& chunk, store::v1::StreamState& message) {
  message.set_segment(EncodeChunk(chunk));
  message.set_step(chunk.step);
  message.set_complete(chunk.complete);
  message.set_traced(chunk.traced);
  *message.mutable_readings() = chunk.readings;
  for (const auto& [device, facts] : chunk.devices) {
    (*message.mutable_devices())[device] = Encode(facts);
  }
}

std::optional<Chunk> DecodeOpenChunk(const store::v1::StreamState& message, SiteId site_count) {
  absl::StatusOr<Chunk> chunk = DecodeChunk(message.segment(), site_count);
  if (!chunk.ok() || HasGroups(*chunk) || !AddFacts(message, chunk->allocations))
    return std::nullopt;
  chunk->step = message.step();
  chunk->complete = message.complete();
  chunk->traced = message.traced();
  chunk->readings = message.readings();
  for (const auto& [device, row] : message.devices()) {
    if (row.failed_site() >= site_count) return std::nullopt;
    chunk->devices[device] = Decode(row);
  }
  return *std::move(chunk);
}

bool DecodeLearned(const store::v1::StreamState& message, SiteId site_count,
                   LearnedSites& learned) {
  const auto add = [&](SiteId site, uint32_t category, SiteId op) {
    if (site >= site_count || op >= site_count) return false;
    learned[site] = {CategoryAt(category), op};
    return true;
  };
  const int rows = message.learned_site_deltas_size();
  bool sound =
      message.learned_categories_size() == rows && message.learned_operators_size() == rows;
  SiteId site = 0;
  for (int row = 0; sound && row < rows; ++row) {
    site += message.learned_site_deltas(row);
    sound = add(site, message.learned_categories(row), message.learned_operators(row));
  }
  for (const auto& [key, row] : message.lessons()) sound &= add(key, row.category(), row.op());
  return sound;
}

}  // namespace

std::string EncodeState(const RankState& state) {
  const TrackerState& tracker = state.tracker;
  store::v1::StreamState message;
  message.set_footing(static_cast<uint32_t>(tracker.sync));
  message.set_next_allocation(tracker.next_allocation);
  message.set_thread(tracker.thread);
  for (const std::string& text : tracker.definitions.texts) message.add_texts(text);
  for (const SiteId site : tracker.definitions.sites) message.add_sites(site);
  EncodeOpenChunk(tracker.open, message);
  SiteId site_before = 0;
  for (const auto& [site, learned] : state.learned.List()) {
    message.add_learned_site_deltas(site - std::exchange(site_before, site));
    message.add_learned_categories(static_cast<uint32_t>(learned.category));
    message.add_learned_operators(learned.op);
  }
  message.set_segments(state.chunks);
  message.set_pattern(state.pattern);
  for (const auto& [device, summary] : state.step) {
    store::v1::StepSoFar& row = (*message.mutable_step_so_far())[device];
    *row.mutable_summary() = summary.step;
    row.set_parts(EncodeParts(summary.parts));
  }
  std::string bytes = message.SerializeAsString();
  const std::vector<Allocation>& allocations = tracker.open.allocations;
  AppendColumn(bytes, store::v1::StreamState::kIdDeltasFieldNumber, allocations,
               DeltasOf(&Allocation::id));
  AppendColumn(bytes, store::v1::StreamState::kFactsFieldNumber, allocations, FactsOf);
  return Compress(bytes);
}

std::optional<RankState> DecodeState(std::string_view bytes, SiteId site_count) {
  store::v1::StreamState message;
  const auto is_site = [&](SiteId site) { return site < site_count; };
  if (!Decompress(bytes, message) ||
      message.footing() > static_cast<uint32_t>(SyncState::kOutOfSync) || message.texts().empty() ||
      message.sites().empty() || !std::ranges::all_of(message.sites(), is_site)) {
    return std::nullopt;
  }
  std::optional<Chunk> open = DecodeOpenChunk(message, site_count);
  if (!open) return std::nullopt;
  RankState state;
  state.tracker = {static_cast<SyncState>(message.footing()),
                   *std::move(open),
                   message.next_allocation(),
                   static_cast<uint16_t>(message.thread()),
                   {{message.texts().begin(), message.texts().end()},
                    {message.sites().begin(), message.sites().end()}}};
  if (!DecodeLearned(message, site_count, state.learned)) return std::nullopt;
  state.chunks = message.segments();
  state.pattern = message.pattern();
  for (const auto& [device, row] : message.step_so_far()) {
    absl::StatusOr<std::vector<PeakPart>> parts = DecodeParts(row.parts(), site_count);
    if (!parts.ok()) return std::nullopt;
    state.step[device] = {row.summary(), *std::move(parts)};
  }
  return state;
}

EncodedEntry EncodeEntry(const v1::Batch& batch, const store::v1::SkippedSteps& skipped) {
  return {batch.sequence(), skipped.SerializeAsString(), batch.SerializeAsString()};
}

absl::StatusOr<SavedStream> DecodeStream(const EncodedStream& stream, SiteId site_count) {
  std::optional<RankState> state = DecodeState(stream.state, site_count);
  if (!state) return absl::DataLossError("the saved state is damaged");
  SavedStream saved{*std::move(state), {}, stream.state.size()};
  for (const EncodedEntry& encoded : stream.journal) {
    JournalEntry& entry = saved.journal.emplace_back();
    if (!entry.skipped.ParseFromString(encoded.skipped) ||
        !wire::ParseBatch(encoded.batch, entry.batch) || entry.batch.sequence() != encoded.sequence)
      return absl::DataLossError("the journal is damaged");
    saved.journal_bytes += encoded.batch.size();
  }
  return saved;
}

}  // namespace rankmem::history
