// The probe's life cycle, and the lock behind which its state is kept.
//
// The probe starts no thread, and its only I/O while training runs is a look at the relay's socket
// a few times a second. Its lock is a leaf: whoever holds it takes no GIL, calls no tensor
// allocator and waits for nothing.
//
// Each of its tables has a limit. With the default ring they add up to less than 384 MiB, which
// docs/reliability.md promises. Only a capture, which the program asks for, comes on top.
#pragma once

#include <c10/util/FunctionRef.h>

#include <string>
#include <vector>

#include "client/probe/core/tracker.h"

namespace rankmem::probe {

// Installs the hooks and starts to record, into a ring that nobody reads yet. `interpreter` is null
// in a program without Python. Returns false if a recording is on, or after a warning.
bool Begin(const Interpreter* interpreter);

// Makes this process a rank: starts the relay with `command`, and the first traced step. A rank
// that is connected already ends its stream and goes on as another. Returns false after a warning.
bool Connect(const std::vector<std::string>& command, const Schedule& schedule);

void EndStep();
void Report(const ring::ReadingRecord& reading);

// Stops recording, and waits a few seconds at most for the relay to deliver the rest.
void End();

// Calls `visit` under the lock, with the calling thread's scopes, if a recording is on. A forked
// child has none. If `visit` throws, the recording ends and the program goes on.
void WithTracker(c10::function_ref<void(Tracker&, ThreadScopes&)> visit) noexcept;

}  // namespace rankmem::probe
