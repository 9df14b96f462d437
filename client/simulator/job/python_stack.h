#pragma once

#include <string>
#include <vector>

namespace rankmem::simulator {

struct PythonFrame {
  std::string file;
  int line = 0;
  std::string function;
};

// The calling thread's Python frames, innermost first. There are none outside Python. This takes
// the GIL, so the caller must hold none of the simulator's locks.
std::vector<PythonFrame> PythonStack();

}  // namespace rankmem::simulator
