// The Recorder keeps the table of the process's live allocations, and writes every change of that
// table to the ring. After the ring has overflowed, or when the relay asks, it writes a resync: all
// texts, sites and live allocations again, so that the figures are exact from there on.
//
// An allocation for which the table has no room is not recorded. Every step in which one of those
// is live is marked as incomplete.
//
// The Tracker owns the Recorder. The probe's lock guards it, and so puts all threads' events in one
// order.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "client/probe/core/census_trigger.h"
#include "client/probe/core/dictionary.h"
#include "client/probe/core/event_clock.h"
#include "client/probe/core/flat_map.h"
#include "client/probe/core/ring_writer.h"
#include "client/probe/core/scan_trigger.h"

namespace rankmem::probe {

// A Block is a piece of memory. Addresses are unique across a process's devices.
struct Block {
  const void* address = nullptr;
  uint64_t bytes = 0;
  ring::Device device = ring::kCpu;
};

// A CallId identifies one execution of one call. Memory that is allocated and freed within one call
// is a temporary. 0 matches no call.
using CallId = uint32_t;

// An Origin says where an event comes from.
struct Origin {
  ring::SiteId site = 0;
  CallId call = 0;
  uint16_t thread = 0;
};

// RoleSource says how a role has become known.
enum class RoleSource : uint8_t {
  kAutograd,
  kScan,
  kRegistration,  // torch's hook, which will also tell of the tensor that replaces this one
};

class Recorder {
 public:
  static constexpr size_t kMaxLiveAllocations = 1'000'000;
  // The last part of the table is for large allocations, since those explain a peak.
  static constexpr size_t kMaxSmallAllocations = 900'000;
  static constexpr uint64_t kSmallBytes = 65'536;
  static constexpr size_t kMaxForeignAllocations = 100'000;

  Recorder(ring::Ring& ring, Dictionary& dictionary);

  // Call this a moment before Allocate or Free, which then need not wait for memory.
  void Prepare(const void* address) const { live_.Prefetch(address); }
  void Allocate(const Block& block, const Origin& origin);
  void Free(const void* address, CallId call, bool by_collector = false);
  void Fail(const Block& block, const Origin& origin);
  // Records how much the device had free at the last failure.
  void SetDeviceFree(ring::Device device, uint64_t bytes);

  // Begins to count memory that no hook saw being allocated, unless it is counted already. Memory
  // is `foreign` if no hook will see it freed either, as with `torch.from_numpy`. It then counts
  // until a scan (see scan_trigger.h) no longer finds it.
  void Adopt(const Block& block, bool foreign, ring::SiteId site = 0);
  // Says that adopted foreign memory belongs to torch's allocator of pinned memory.
  void NotePinned(const void* address);
  // Returns how much of the counted memory does.
  uint64_t pinned_bytes() const { return pinned_bytes_; }
  void EndScan();
  bool needs_scan() const { return scan_trigger_.any(); }

  // Does nothing if the memory is not counted, or has a role that outranks this one.
  void SetRole(const void* address, ring::Role role, ring::SiteId tensor,
               RoleSource source = RoleSource::kAutograd);
  // Returns the role of counted memory and the name of its tensor, or else kNone and 0.
  std::pair<ring::Role, ring::SiteId> RoleOf(const void* address) const;

  // Returns whether the memory is counted, and has been given no shape since the last resync.
  bool LacksShape(const void* address) const;
  // Returns whether the memory is counted, and its id is at least `first_id`.
  bool IsNewerThan(const void* address, uint64_t first_id) const;
  uint64_t next_id() const { return next_id_; }
  // `shape` is a result of TensorNames::OfShape.
  void SetShape(const void* address, ring::SiteId shape);

  CensusTrigger& census_trigger() { return census_trigger_; }
  // Does nothing if the ring has no room for it.
  void StateCensus(std::string_view json);

  bool IsLive(const void* address) const { return live_.Find(address) != nullptr; }
  // Returns the site and the call that allocated the block, if it is live with that size.
  std::optional<Origin> OriginOf(const Block& block) const;

  void BeginOperator(const Origin& origin);
  void Access(const void* address, ring::Kind read_or_write);
  void EndOperator(uint16_t thread);
  void ExtendGraph(ring::SiteId site) { Write({.kind = ring::Kind::kExtendGraph, .site = site}); }

  uint64_t reserved_bytes(ring::Device device) { return reserved_bytes_[device]; }
  void SetReserved(ring::Device device, uint64_t bytes);
  void SetAllocated(ring::Device device, uint64_t bytes);
  void Report(const ring::ReadingRecord& reading);
  void Report(const ring::DetailRecord& detail);

  size_t live_allocations() const { return live_.size(); }
  // Returns the addresses of the device's live allocations, oldest first.
  std::vector<uint64_t> AddressesOn(ring::Device device) const;
  size_t room_in_ring() { return writer_.room(); }

  void EndStep();
  uint64_t step() const { return step_; }

  // Returns whether the ring holds all that the relay needs to know.
  bool Flush();
  // Returns whether an allocation has ever been left out.
  bool overflowed() const { return overflowed_; }
  bool over_half_full() { return writer_.over_half_full(); }

 private:
  struct Live {
    uint64_t id = 0;
    uint64_t bytes = 0;
    ring::SiteId site = 0;
    ring::SiteId tensor = 0;
    CallId call = 0;
    ring::Role role = ring::Role::kNone;
    ring::Device device = ring::kCpu;
    bool foreign : 1 = false;
    bool scan_candidate : 1 = false;  // see ScanTrigger
    bool scan_when_freed : 1 = false;
    bool has_shape : 1 = false;
  };

  struct Foreign {
    bool adopted = false;  // in this scan
    uint64_t pinned_bytes = 0;
  };

  // This sums up the live allocations that are not in the table. A free that matches nothing may
  // also be of memory from before the session, so they are all gone only when the count and the sum
  // are both 0.
  struct Unrecorded {
    uint64_t count = 0;
    uintptr_t sum_of_addresses = 0;
    std::set<ring::Device> devices;  // empty if there is none
  };

  int64_t NowNs();
  bool HasRoomFor(const Block& block) const {
    return live_.size() < (block.bytes < kSmallBytes ? kMaxSmallAllocations : kMaxLiveAllocations);
  }
  RANKMEM_RARE void NoteUnrecorded(const Block& block);
  RANKMEM_RARE void NoteUnmatchedFree(const void* address);
  void MarkIncomplete(ring::Device device);
  void Insert(const Block& block, ring::Kind kind, ring::SiteId site, CallId call, bool foreign);
  static ring::Record RoleRecordOf(const Live& live);
  RANKMEM_RARE void FreeUnseen(const void* address);
  RANKMEM_RARE void ForgetForeign(const void* address);
  RANKMEM_RARE void WriteDefinitions();
  void SwitchTo(uint16_t thread);
  void Write(const ring::Record& event);
  void ResyncIfWanted();
  RANKMEM_RARE void Resync();

  RingWriter writer_;
  EventClock clock_;
  Dictionary& dictionary_;
  size_t definitions_written_ = 0;
  FlatMap<const void*, Live> live_;
  Unrecorded unrecorded_;
  std::set<ring::Device> marked_devices_;  // as incomplete, in this step
  bool overflowed_ = false;
  std::map<const void*, Foreign> foreign_;
  uint64_t pinned_bytes_ = 0;
  bool left_foreign_out_ = false;  // in this scan
  ScanTrigger scan_trigger_;
  CensusTrigger census_trigger_;
  std::map<ring::Device, uint64_t> reserved_bytes_;
  uint64_t next_id_ = 0;
  uint64_t step_ = 0;
  int thread_ = -1;
};

}  // namespace rankmem::probe
