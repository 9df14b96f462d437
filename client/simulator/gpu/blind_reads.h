// CountBlindRead counts the places where a program reads a result from a simulated GPU, as
// `loss.item()` does. The read is "blind" because no kernel has run, so it gives zeros. A program
// that branches on them may allocate differently on a real GPU, so `rankmem run` reports these
// places.
//
// Each process owns one table of counts, which a mutex guards, and counts on the thread that reads.
// It copies the table to a file in the job's folder, with one line for each place: the count, a
// space, and the place. Each read updates its line at once, so a killed process loses no counts.
#pragma once

namespace rankmem::simulator {

// Counts a blind read at the calling thread's Python line. Any thread may call this, while it holds
// none of the simulator's locks.
void CountBlindRead();

}  // namespace rankmem::simulator
