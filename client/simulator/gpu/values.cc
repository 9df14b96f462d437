#include "client/simulator/gpu/values.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <future>
#include <map>
#include <vector>

#include "client/simulator/gpu/alone.h"
#include "client/simulator/gpu/blind_reads.h"
#include "client/simulator/job/process_state.h"

namespace rankmem::simulator {
namespace {

// Larger fills are forgotten: they are nearly always the zeros that a kernel then adds to.
constexpr uint64_t kMaxKnownFillBytes = uint64_t{64} << 10U;

// A Piece is a range of device memory that holds part of one value.
struct Piece {
  Address address;
  uint64_t bytes;
  std::shared_future<Value> value;
  uint64_t offset;      // within the value
  uint64_t written_at;  // how many bytes of values had been written before this one

  Address end() const { return address + bytes; }
  Piece Within(Address low, Address high) const {
    low = std::max(low, address);
    return {low, std::min(high, end()) - low, value, offset + (low - address), written_at};
  }
};

class Pieces {
 public:
  std::vector<Piece> Read(Address address, uint64_t bytes) {
    std::vector<Piece> found;
    const Address end = address + bytes;
    for (auto entry = FirstAfter(address); entry != by_end_.end() && entry->second.address < end;
         ++entry) {
      found.push_back(entry->second.Within(address, end));
    }
    return found;
  }

  // Makes the range unknown, but for `pieces`, which lie within it.
  void Write(Address address, uint64_t bytes, const std::vector<Piece>& pieces) {
    const Address end = address + bytes;
    for (auto entry = FirstAfter(address); entry != by_end_.end() && entry->second.address < end;
         entry = FirstAfter(address)) {
      const Piece old = by_end_.extract(entry).mapped();
      if (old.address < address) Add(old.Within(old.address, address));
      if (old.end() > end) Add(old.Within(end, old.end()));
    }
    for (const Piece& piece : pieces) Add(piece);
  }

  void WriteValue(Address address, uint64_t bytes, std::shared_future<Value> value) {
    if ((written_bytes_ + bytes) / kMaxKnownBytes > written_bytes_ / kMaxKnownBytes) {
      std::erase_if(by_end_, [&](const auto& entry) {
        return written_bytes_ - entry.second.written_at > 4 * kMaxKnownBytes;
      });
    }
    Write(address, bytes, {{address, bytes, std::move(value), 0, written_bytes_}});
    written_bytes_ += bytes;
  }

  void Clear() { by_end_.clear(); }

 private:
  std::map<Address, Piece>::iterator FirstAfter(Address address) {
    return by_end_.upper_bound(address);
  }
  void Add(const Piece& piece) { by_end_.emplace(piece.end(), piece); }

  std::map<Address, Piece> by_end_;
  uint64_t written_bytes_ = 0;
};

// Leaves alone the pages that are zero already, so that a huge blind read takes no RAM.
void Zero(char* start, uint64_t bytes) {
  static constexpr std::array<char, 4096> kZeros{};
  for (uint64_t done = 0; done < bytes; done += kZeros.size()) {
    const uint64_t length = std::min<uint64_t>(kZeros.size(), bytes - done);
    if (std::memcmp(start + done, kZeros.data(), length) != 0) std::memset(start + done, 0, length);
  }
}

// Copies the known bytes, and returns whether all were known.
bool CopyKnown(char* destination, Address source, const std::vector<Piece>& pieces,
               uint64_t bytes) {
  uint64_t known_bytes = 0;
  for (const Piece& piece : pieces) {
    const Value& value = piece.value.get();
    // Ranks that disagree about a message's size leave it short.
    if (!value || value->size() < piece.offset + piece.bytes) continue;
    value->copy(destination + (piece.address - source), piece.bytes, piece.offset);
    known_bytes += piece.bytes;
  }
  return known_bytes == bytes;
}

void Remember(Address address, std::string bytes) {
  const uint64_t size = bytes.size();
  std::promise<Value> value;
  value.set_value(std::move(bytes));
  ProcessState<Pieces>()->WriteValue(address, size, value.get_future());
}

void CopyOnDevice(Address destination, Address source, uint64_t bytes) {
  ProcessState<Pieces> known;
  std::vector<Piece> pieces = known->Read(source, bytes);
  for (Piece& piece : pieces) piece.address += destination - source;
  known->Write(destination, bytes, pieces);
}

}  // namespace

void CopyMemory(void* destination, const void* source, uint64_t bytes) {
  if (bytes == 0) return;
  const Address to = AddressOf(destination);
  const Address from = AddressOf(source);
  if (DeviceOf(to) && DeviceOf(from)) {
    CopyOnDevice(to, from, bytes);
  } else if (DeviceOf(from)) {
    const std::vector<Piece> pieces = ProcessState<Pieces>()->Read(from, bytes);
    Zero(static_cast<char*>(destination), bytes);
    if (CopyKnown(static_cast<char*>(destination), from, pieces, bytes)) return;
    CountBlindRead();
    ReportBlindRead(from, bytes);
  } else if (!DeviceOf(to)) {
    std::memmove(destination, source, bytes);
  } else if (bytes <= kMaxKnownBytes) {
    Remember(to, {static_cast<const char*>(source), bytes});
  } else {
    ForgetValues(to, bytes);
  }
}

void SetMemory(void* destination, char byte, uint64_t bytes) {
  if (bytes == 0) return;
  if (!DeviceOf(AddressOf(destination))) {
    std::memset(destination, byte, bytes);
  } else if (bytes <= kMaxKnownFillBytes) {
    Remember(AddressOf(destination), std::string(bytes, byte));
  } else {
    ForgetValues(AddressOf(destination), bytes);
  }
}

Value ReadValue(Address address, uint64_t bytes) {
  if (bytes == 0) return "";
  const std::vector<Piece> pieces = ProcessState<Pieces>()->Read(address, bytes);
  if (bytes > kMaxKnownBytes || pieces.empty() || pieces.front().address != address ||
      pieces.back().end() != address + bytes) {
    return std::nullopt;
  }
  std::string value(bytes, '\0');
  if (!CopyKnown(value.data(), address, pieces, bytes)) return std::nullopt;
  return value;
}

void PromiseValue(Address address, uint64_t bytes, std::function<Value()> receive) {
  if (bytes == 0 || bytes > kMaxKnownBytes) {
    ForgetValues(address, bytes);
    return;
  }
  ProcessState<Pieces>()->WriteValue(address, bytes,
                                     std::async(std::launch::deferred, std::move(receive)));
}

void ForgetValues(Address address, uint64_t bytes) {
  if (bytes > 0) ProcessState<Pieces>()->Write(address, bytes, {});
}

void ForgetAllValues() { ProcessState<Pieces>()->Clear(); }

}  // namespace rankmem::simulator
