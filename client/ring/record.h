// These are the records that a probe writes to its ring and that its relay reads. Each is plain
// data of 32 bytes.
//
// Most are events, such as an allocation or the end of a step. An event names its place in the
// program by a site, which is a call stack: one frame, and the site of that frame's caller. Each
// site, and each text in it, is defined once by a record of its own, and is known by its number
// from then on.
//
// The enumerations have the numbers of rankmem/v1/ingest.proto, which says what they mean. A change
// to a layout needs a new kRingVersion.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace rankmem::ring {

enum class Kind : uint8_t {
  kAllocate = 1,
  kFree = 2,
  kFreeInCall = 3,
  kAdopt = 4,
  kRestore = 5,
  kRole = 6,
  kEndStep = 7,
  kSwitchThread = 8,
  kBeginOperator = 9,
  kEndOperator = 10,
  kRead = 11,
  kWrite = 12,
  kFail = 13,
  kReserved = 14,
  kAllocated = 15,
  kUnmatchedFree = 16,
  kFreeByCollector = 18,
  kExtendGraph = 19,
  kDeviceFree = 20,
  // The kinds from here on are not events, and have layouts of their own.
  kText = 128,
  kSite = 129,
  kResync = 130,
  kReading = 131,
  kDetail = 132,
  kPlacement = 133,
  kCensus = 134,
  kShape = 135,  // a Record with an allocation, and the site that names its shape
};

// A Gauge says what a ReadingRecord measures. rankmem/v1/readings.proto has the same names.
enum class Gauge : uint16_t {  // NOLINT(performance-enum-size): a record has no padding
  kPinnedBytes = 1,
  kGraphNodes = 2,
  kUuid = 3,
  kActiveBytes = 4,
  kLargestFreeBlockBytes = 5,
  kAllocatorRetries = 6,
  kExpandableSegments = 7,
  kNcclBytes = 8,  // 0 if that is not known
  kPrivatePoolBytes = 9,
  kFreeInPoolsBytes = 10,
};

enum class Role : uint8_t {
  kNone = 0,
  kParameter = 1,
  kGradient = 2,
  kOptimizerState = 3,
  kBuffer = 4,
  kCommunication = 5,
  kLeaf = 6,
};

enum class FrameKind : uint8_t {
  kPython = 1,
  kModule = 2,
  kAnnotation = 3,
  kOperator = 4,
  kBackward = 5,
  kRecomputation = 6,
  kThread = 7,
  kTensor = 8,
};

using TextId = uint32_t;  // 0 is the empty text
using SiteId = uint32_t;  // 0 is the empty stack
using Device = uint8_t;   // 0 is the CPU, and n + 1 is CUDA device n

inline constexpr Device kCpu = 0;
constexpr Device CudaDevice(int index) { return static_cast<Device>(index + 1); }

// A Record is an event. The other layouts are cast to it to travel through the ring.
struct Record {
  Kind kind;
  Device device = 0;
  uint16_t value = 0;
  SiteId site = 0;
  int64_t time_ns = 0;
  uint64_t allocation = 0;
  uint64_t bytes = 0;
};

// A TextRecord is a piece of the next text. The first piece that is not full ends the text. With
// the kind kPlacement or kCensus, the text has no number, and is the JSON form of a v1::Placement
// or a v1::Census.
struct TextRecord {
  Kind kind = Kind::kText;
  uint8_t size = 0;
  std::array<char, 30> bytes{};
};

// A SiteRecord defines the next site.
struct SiteRecord {
  Kind kind = Kind::kSite;
  FrameKind frame_kind = FrameKind::kPython;
  uint16_t unused = 0;
  SiteId parent = 0;
  TextId name = 0;
  TextId file = 0;
  uint32_t line = 0;
  uint32_t column = 0;
  uint64_t module = 0;  // the address of a module that has no path yet, for `rankmem.record()`

  bool operator==(const SiteRecord&) const = default;
};

// A ResyncRecord tells the reader to forget all it knows. The records after it define every text
// and site again, and list the live allocations.
struct ResyncRecord {
  Kind kind = Kind::kResync;
  std::array<uint8_t, 3> unused{};
  uint32_t lost_events = 0;  // saturates
  int64_t time_ns = 0;
  uint64_t next_allocation = 0;
  uint64_t step = 0;
};

// A ReadingRecord has the latest value of a gauge.
struct ReadingRecord {
  Kind kind = Kind::kReading;
  Device device = kCpu;
  Gauge gauge;
  uint32_t unused = 0;
  uint64_t value = 0;
  std::array<uint8_t, 16> uuid{};
};

enum class LayoutReason : uint8_t { kFailure = 1, kRetry = 2 };

// A Detail says what the values of a DetailRecord are. rankmem/v1/allocator.proto explains them.
enum class Detail : uint8_t {
  kSegment = 1,            // its address, size and stream
  kExpandableSegment = 2,  // the same
  kPool = 3,               // the two numbers of the last segment's pool
  kAddresses = 4,          // `count` of them
  kEndOfLayout = 5,        // a LayoutReason
  kLibrary = 6,            // `count` characters
  kCapacityBytes = 7,
  kLimitBytes = 8,
  kActiveBytes = 9,
  kProcessBytes = 10,
  kOtherProcess = 11,  // its id and size
  kEndOfFailure = 12,  // whether the allocator has expandable segments
};

// A DetailRecord is a piece of the allocator's layout, or of what was measured at a failure. No
// event comes between the pieces, and only the last one names the device.
struct DetailRecord {
  static constexpr size_t kValues = 3;
  // With these limits, the pieces fit into one batch.
  static constexpr size_t kMaxSegments = 16'384;
  static constexpr size_t kMaxAddresses = 100'000;
  static constexpr size_t kMaxProcesses = 8;

  Kind kind = Kind::kDetail;
  Device device = kCpu;
  Detail detail;
  uint8_t count = 0;
  uint32_t unused = 0;
  std::array<uint64_t, kValues> values{};
};

static_assert(sizeof(Record) == 32 && sizeof(ReadingRecord) == 32 && sizeof(TextRecord) == 32 &&
              sizeof(SiteRecord) == 32 && sizeof(ResyncRecord) == 32 && sizeof(DetailRecord) == 32);

}  // namespace rankmem::ring
