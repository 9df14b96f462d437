// Between two allocations, torch and Python run so much code that the processor's caches have lost
// the probe's. The time that an allocation costs therefore follows the number of functions that it
// passes through, more than the work. These two marks make that path one short piece of code.
#pragma once

// All that this function calls is compiled into it, except what is rare.
#define RANKMEM_FOR_EACH_ALLOCATION [[gnu::hot, gnu::flatten]]
// This function can be reached from one of those, but seldom is.
#define RANKMEM_RARE [[gnu::cold, gnu::noinline]]
