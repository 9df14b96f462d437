// A run is a name that the user chooses, and an attempt is one launch of a job under that name. For
// example, a job that torchrun restarts twice is one run with the attempts 0, 1 and 2. The history
// creates attempts, and hands out copies that any thread may keep.
#pragma once

#include <cstdint>
#include <string>

namespace rankmem {

struct Attempt {
  int64_t id = 0;   // unique in the history, and higher for a later attempt
  int64_t run = 0;  // the history's id of the run
  std::string run_name;
  uint32_t number = 0;  // counts from 0 in each run
  uint32_t world_size = 0;
  int64_t start_time_ns = 0;
};

}  // namespace rankmem
