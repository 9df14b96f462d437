// These functions serve a process that stands alone for one rank of a job, as under `rankmem plan`.
// Its NCCL communicators have no other ends, so the package python/rankmem_simulator/alone tells
// them what the absent ranks would. It calls the C functions at the end of alone.cc.
//
// The state belongs to the process, and any thread may call these functions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "client/simulator/gpu/values.h"

namespace rankmem::simulator {

// Returns whether RANKMEM_PLAN_FOLDER is set.
bool IsAlone();

// A Membership is a rank's place in a communicator.
struct Membership {
  int ranks = 0;
  int rank = 0;
};
// Returns this rank's place in the communicator that is being split off, if Python has told it.
std::optional<Membership> TakeExpectedSplit();

// Gives a range the message that Python has left for it. Returns false if there is none.
bool Deliver(Address address, uint64_t bytes);

// These keep the list of the process's communicators, and of the operations that each has run.
// `ListCommunicator` returns the index in that list. They do nothing unless the rank is alone.
size_t ListCommunicator(int ranks);
void ListOperation(size_t communicator, std::string_view operation);

// Tells Python of a blind read. The caller must hold none of the simulator's locks.
void ReportBlindRead(Address address, uint64_t bytes);

}  // namespace rankmem::simulator
