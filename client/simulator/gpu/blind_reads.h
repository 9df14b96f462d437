// A blind read is a copy to the host of a value that a kernel should have computed, as in
// `loss.item()`. It gives zeros. A program that decides something by them may allocate otherwise
// than on a real GPU, so the user is told of each line that makes one.
//
// Each process keeps a file in the job's folder, with a line of text for each place: the count, a
// space, and the place. Counts are rewritten where they stand, so a killed process loses none.
#pragma once

namespace rankmem::simulator {

// Counts a blind read at the calling thread's Python line. Any thread may call this, while it holds
// none of the simulator's locks.
void CountBlindRead();

}  // namespace rankmem::simulator
