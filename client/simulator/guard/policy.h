// These functions decide which changes to files the guard (interception.h) holds back. They keep no
// state, and run on whichever thread makes the change. All paths are absolute, and have no symbolic
// links.
#pragma once

#include <filesystem>

namespace rankmem::simulator {

// Returns whether a path belongs to the kernel, such as /dev/null, or to the simulator itself.
bool IsBeyondGuard(const std::filesystem::path& path);

// Returns whether an existing file or folder must stay as it is. That holds for all that is older
// than the job, and for checkpoints, which a real job may be writing at the same time.
bool MustKeep(const std::filesystem::path& path);

// Returns whether a file or folder that is about to be made could be part of a checkpoint. The
// evidence is its name, the checkpoints that lie beside it, or a Python function that is saving
// something.
bool MayBeCheckpoint(const std::filesystem::path& path, bool is_folder);

}  // namespace rankmem::simulator
