// PythonStack tells the simulator which Python code the calling thread is running, so that a
// warning can name the user's line and the guard can recognise a `save`. It keeps no state, and any
// thread may call it.
#pragma once

#include <string>
#include <vector>

namespace rankmem::simulator {

struct PythonFrame {
  std::string file;
  int line = 0;
  std::string function;
};

// Returns the frames, innermost first. There are none outside Python. This takes the GIL, so the
// caller must hold none of the simulator's locks.
std::vector<PythonFrame> PythonStack();

}  // namespace rankmem::simulator
