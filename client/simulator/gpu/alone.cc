#include "client/simulator/gpu/alone.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "client/simulator/job/process_state.h"
#include "client/simulator/job/settings.h"

namespace rankmem::simulator {
namespace {

using BlindReadListener = void (*)(Address address, uint64_t bytes);

struct ListedCommunicator {
  int ranks;
  std::set<std::string, std::less<>> operations;
};

struct LoneRank {
  std::optional<Membership> expected_split;
  std::map<Address, std::string> messages;
  std::vector<ListedCommunicator> communicators;
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): no code runs for a constinit variable.
constinit std::atomic<BlindReadListener> blind_read_listener{nullptr};

}  // namespace

bool IsAlone() {
  static const bool is_alone = !Variable("RANKMEM_PLAN_FOLDER").empty();
  return is_alone;
}

std::optional<Membership> TakeExpectedSplit() {
  return std::exchange(ProcessState<LoneRank>()->expected_split, std::nullopt);
}

bool Deliver(Address address, uint64_t bytes) {
  auto message = ProcessState<LoneRank>()->messages.extract(address);
  if (!message || message.mapped().size() != bytes) return false;
  CopyMemory(PointerTo(address), message.mapped().data(), bytes);
  return true;
}

size_t ListCommunicator(int ranks) {
  if (!IsAlone()) return 0;
  ProcessState<LoneRank> state;
  state->communicators.push_back({ranks, {}});
  return state->communicators.size() - 1;
}

void ListOperation(size_t communicator, std::string_view operation) {
  if (!IsAlone()) return;
  ProcessState<LoneRank> state;
  if (communicator >= state->communicators.size()) return;  // in the child of a `fork`
  auto& operations = state->communicators[communicator].operations;
  if (!operations.contains(operation)) operations.emplace(operation);
}

void ReportBlindRead(Address address, uint64_t bytes) {
  if (const BlindReadListener listener = blind_read_listener) listener(address, bytes);
}

// python/rankmem_simulator/alone/native.py describes these.
extern "C" {

void RankmemExpectSplit(int ranks, int rank) {
  ProcessState<LoneRank>()->expected_split = Membership{ranks, rank};
}

void RankmemLeaveMessage(Address address, const char* message, uint64_t bytes) {
  ProcessState<LoneRank>()->messages[address].assign(message, bytes);
}

bool RankmemReadValue(Address address, char* destination, uint64_t bytes) {
  const Value value = ReadValue(address, bytes);
  if (value) std::ranges::copy(*value, destination);
  return value.has_value();
}

const char* RankmemListCommunicators() {
  thread_local std::string text;
  text.clear();
  for (ProcessState<LoneRank> state; const auto& [ranks, operations] : state->communicators) {
    text += std::to_string(ranks);
    for (const std::string& operation : operations) text += " " + operation;
    text += '\n';
  }
  return text.c_str();
}

void RankmemListenToBlindReads(BlindReadListener listener) { blind_read_listener = listener; }

}  // extern "C"
}  // namespace rankmem::simulator
