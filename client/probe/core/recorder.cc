#include "client/probe/core/recorder.h"

#include <algorithm>
#include <deque>
#include <utility>

namespace rankmem::probe {

using ring::Kind;
using ring::Role;

Recorder::Recorder(ring::Ring& ring, Dictionary& dictionary)
    : writer_(ring), dictionary_(dictionary) {
  Resync();
}

void Recorder::Allocate(const Block& block, const Origin& origin) {
  ResyncIfWanted();
  if (!HasRoomFor(block)) {
    NoteUnrecorded(block);
    return;
  }
  SwitchTo(origin.thread);
  Insert(block, Kind::kAllocate, origin.site, origin.call, /*foreign=*/false);
}

void Recorder::Free(const void* address, CallId call, bool by_collector) {
  ResyncIfWanted();
  const std::optional<Live> live = live_.Take(address);
  if (!live) {
    NoteUnmatchedFree(address);
    return;
  }
  const Kind later = by_collector ? Kind::kFreeByCollector : Kind::kFree;
  Write({.kind = call != 0 && call == live->call ? Kind::kFreeInCall : later,
         .time_ns = NowNs(),
         .allocation = live->id});
  census_trigger_.NoteFree(live->site, live->bytes);
  if (live->scan_candidate) scan_trigger_.DropCandidate();
  if (live->scan_when_freed) scan_trigger_.Request();
  if (live->foreign) ForgetForeign(address);
}

void Recorder::FreeUnseen(const void* address) { Free(address, /*call=*/0); }

void Recorder::Fail(const Block& block, const Origin& origin) {
  ResyncIfWanted();
  Write({.kind = Kind::kFail,
         .device = block.device,
         .site = origin.site,
         .time_ns = NowNs(),
         .bytes = block.bytes});
}

void Recorder::SetDeviceFree(ring::Device device, uint64_t bytes) {
  Write({.kind = Kind::kDeviceFree, .device = device, .bytes = bytes});
}

void Recorder::Adopt(const Block& block, bool foreign, ring::SiteId site) {
  const Live* known = live_.Find(block.address);
  if (known && !known->foreign) return;
  if (!known) {
    if (foreign && (!HasRoomFor(block) || foreign_.size() == kMaxForeignAllocations)) {
      MarkIncomplete(block.device);
      left_foreign_out_ = true;
      return;
    }
    // The block may be one of those that were left out, which must not be counted twice.
    if (!foreign && unrecorded_.devices.contains(block.device)) return;
    if (!HasRoomFor(block)) {
      NoteUnrecorded(block);
      return;
    }
  }
  if (!known || !foreign || known->bytes != block.bytes) {
    Insert(block, Kind::kAdopt, site, /*call=*/0, foreign);
  }
  if (foreign) foreign_[block.address].adopted = true;
}

void Recorder::NotePinned(const void* address) {
  const auto foreign = foreign_.find(address);
  if (foreign == foreign_.end() || foreign->second.pinned_bytes > 0) return;
  foreign->second.pinned_bytes = live_.Find(address)->bytes;
  pinned_bytes_ += foreign->second.pinned_bytes;
}

void Recorder::ForgetForeign(const void* address) {
  if (const auto foreign = foreign_.extract(address))
    pinned_bytes_ -= foreign.mapped().pinned_bytes;
}

void Recorder::EndScan() {
  std::vector<const void*> gone;
  for (auto& [address, foreign] : foreign_) {
    if (!std::exchange(foreign.adopted, false)) gone.push_back(address);
  }
  for (const void* address : gone) FreeUnseen(address);
  live_.ForEachValue([&](Live& live) {
    if (live.scan_candidate) scan_trigger_.NoteNoRoleFromScan(live.site);
    live.scan_candidate = false;
  });
  scan_trigger_.EndScan();
  // The next step is incomplete too if that memory is still there, which only a scan can tell.
  if (std::exchange(left_foreign_out_, false)) scan_trigger_.Request();
}

int64_t Recorder::NowNs() { return clock_.At(ReadTicks(), ring::NowNs); }

void Recorder::NoteUnrecorded(const Block& block) {
  ++unrecorded_.count;
  unrecorded_.sum_of_addresses += reinterpret_cast<uintptr_t>(block.address);
  unrecorded_.devices.insert(block.device);
  MarkIncomplete(block.device);
}

void Recorder::NoteUnmatchedFree(const void* address) {
  Write({.kind = Kind::kUnmatchedFree});
  if (unrecorded_.devices.empty()) return;
  unrecorded_.sum_of_addresses -= reinterpret_cast<uintptr_t>(address);
  if (--unrecorded_.count == 0 && unrecorded_.sum_of_addresses == 0) unrecorded_.devices.clear();
}

// The aggregator knows this annotation, and marks a step that has an allocation there.
void Recorder::MarkIncomplete(ring::Device device) {
  overflowed_ = true;
  if (!marked_devices_.insert(device).second) return;
  const ring::SiteId site = dictionary_.InternalAnnotation("unrecorded allocations");
  const uint64_t id = next_id_++;
  Write(
      {.kind = Kind::kAdopt, .device = device, .site = site, .time_ns = NowNs(), .allocation = id});
  Write({.kind = Kind::kFree, .time_ns = NowNs(), .allocation = id});
}

void Recorder::Insert(const Block& block, Kind kind, ring::SiteId site, CallId call, bool foreign) {
  Live* added = live_.Add(block.address);
  // Foreign memory that went away since the last scan can come back at the same address.
  for (; !added; added = live_.Add(block.address)) FreeUnseen(block.address);
  const Live& live = *added = {.id = next_id_++,
                               .bytes = block.bytes,
                               .site = site,
                               .call = call,
                               .device = block.device,
                               .foreign = foreign,
                               .scan_candidate = scan_trigger_.NoteAllocation(site)};
  census_trigger_.NoteAllocation(site, block.bytes);
  Write({.kind = kind,
         .device = live.device,
         .site = live.site,
         .time_ns = NowNs(),
         .allocation = live.id,
         .bytes = live.bytes});
}

void Recorder::SetRole(const void* address, Role role, ring::SiteId tensor, RoleSource source) {
  Live* found = live_.Find(address);
  if (!found) return;
  Live& live = *found;
  const bool outranks = live.role == Role::kNone || role < live.role;
  // A name changes when its model gets one, for example. Only a whole scan knows better.
  const bool names = role == live.role && tensor != 0 && tensor != live.tensor &&
                     (live.tensor == 0 || source == RoleSource::kScan);
  if (!outranks && !names) return;
  if (outranks && source != RoleSource::kAutograd) scan_trigger_.NoteRoleFromScan(live.site);
  // By then another tensor has probably taken the role over, and its memory may be old.
  if (outranks) live.scan_when_freed = source == RoleSource::kScan && role != Role::kGradient;
  if (role != Role::kLeaf && live.scan_candidate) {
    live.scan_candidate = false;
    scan_trigger_.DropCandidate();
  }
  live.role = role;
  live.tensor = tensor;
  Write(RoleRecordOf(live));
}

std::pair<Role, ring::SiteId> Recorder::RoleOf(const void* address) const {
  const Live* live = live_.Find(address);
  if (!live) return {Role::kNone, 0};
  return {live->role, live->tensor};
}

bool Recorder::LacksShape(const void* address) const {
  const Live* live = live_.Find(address);
  return live != nullptr && !live->has_shape;
}

bool Recorder::IsNewerThan(const void* address, uint64_t first_id) const {
  const Live* live = live_.Find(address);
  return live != nullptr && live->id >= first_id;
}

void Recorder::SetShape(const void* address, ring::SiteId shape) {
  Live* live = live_.Find(address);
  if (!live) return;
  live->has_shape = true;
  Write({.kind = Kind::kShape, .site = shape, .allocation = live->id});
}

void Recorder::StateCensus(std::string_view json) {
  std::vector<ring::Record> pieces;
  AppendInPieces(Kind::kCensus, json, pieces);
  WriteDefinitions();
  if (2 * pieces.size() > writer_.room()) return;
  for (const ring::Record& piece : pieces) writer_.Write(piece);
}

std::optional<Origin> Recorder::OriginOf(const Block& block) const {
  const Live* live = live_.Find(block.address);
  if (!live || live->bytes != block.bytes) return std::nullopt;
  return Origin{.site = live->site, .call = live->call};
}

ring::Record Recorder::RoleRecordOf(const Live& live) {
  return {.kind = Kind::kRole,
          .value = static_cast<uint16_t>(live.role),
          .site = live.tensor,
          .allocation = live.id};
}

void Recorder::BeginOperator(const Origin& origin) {
  SwitchTo(origin.thread);
  Write({.kind = Kind::kBeginOperator, .site = origin.site, .time_ns = NowNs()});
}

void Recorder::Access(const void* address, Kind read_or_write) {
  if (const Live* live = live_.Find(address)) {
    Write({.kind = read_or_write, .allocation = live->id});
  }
}

void Recorder::EndOperator(uint16_t thread) {
  SwitchTo(thread);
  Write({.kind = Kind::kEndOperator, .time_ns = NowNs()});
}

void Recorder::SetReserved(ring::Device device, uint64_t bytes) {
  if (std::exchange(reserved_bytes_[device], bytes) == bytes) return;
  Write({.kind = Kind::kReserved, .device = device, .time_ns = NowNs(), .bytes = bytes});
}

void Recorder::SetAllocated(ring::Device device, uint64_t bytes) {
  Write({.kind = Kind::kAllocated, .device = device, .bytes = bytes});
}

void Recorder::Report(const ring::ReadingRecord& reading) {
  writer_.Write(std::bit_cast<ring::Record>(reading));
}

void Recorder::Report(const ring::DetailRecord& detail) {
  writer_.Write(std::bit_cast<ring::Record>(detail));
}

std::vector<uint64_t> Recorder::AddressesOn(ring::Device device) const {
  std::vector<std::pair<uint64_t, uint64_t>> by_id;
  live_.ForEach([&](const void* address, const Live& live) {
    if (live.device == device) by_id.emplace_back(live.id, reinterpret_cast<uintptr_t>(address));
  });
  std::ranges::sort(by_id);
  std::vector<uint64_t> addresses;
  addresses.reserve(by_id.size());
  for (const auto& [id, address] : by_id) addresses.push_back(address);
  return addresses;
}

void Recorder::EndStep() {
  ResyncIfWanted();
  Write({.kind = Kind::kEndStep, .time_ns = NowNs()});
  ++step_;
  census_trigger_.EndStep();
  marked_devices_.clear();
  for (const ring::Device device : unrecorded_.devices) MarkIncomplete(device);
}

bool Recorder::Flush() {
  ResyncIfWanted();
  WriteDefinitions();
  return writer_.Flush();
}

void Recorder::SwitchTo(uint16_t thread) {
  if (std::exchange(thread_, thread) != thread) {
    Write({.kind = Kind::kSwitchThread, .value = thread});
  }
}

void Recorder::Write(const ring::Record& event) {
  if (definitions_written_ < dictionary_.definitions().size()) WriteDefinitions();
  writer_.Write(event);
}

void Recorder::WriteDefinitions() {
  const std::vector<ring::Record>& definitions = dictionary_.definitions();
  while (definitions_written_ < definitions.size())
    writer_.Write(definitions[definitions_written_++]);
}

void Recorder::ResyncIfWanted() {
  if (writer_.WantsResync()) Resync();
}

void Recorder::Resync() {
  std::vector<const Live*> oldest_first;
  oldest_first.reserve(live_.size());
  live_.ForEachValue([&](Live& live) {
    live.has_shape = false;
    oldest_first.push_back(&live);
  });
  std::ranges::sort(oldest_first, {}, &Live::id);

  std::deque<ring::Record> body(dictionary_.definitions().begin(), dictionary_.definitions().end());
  definitions_written_ = body.size();
  for (const Live* live : oldest_first) {
    body.push_back({.kind = Kind::kRestore,
                    .device = live->device,
                    .site = live->site,
                    .allocation = live->id,
                    .bytes = live->bytes});
    if (live->role != Role::kNone) body.push_back(RoleRecordOf(*live));
  }
  for (const auto& [device, bytes] : reserved_bytes_) {
    if (bytes > 0) body.push_back({.kind = Kind::kReserved, .device = device, .bytes = bytes});
  }
  writer_.WriteResync({.time_ns = NowNs(), .next_allocation = next_id_, .step = step_},
                      std::move(body));
  thread_ = -1;
}

}  // namespace rankmem::probe
