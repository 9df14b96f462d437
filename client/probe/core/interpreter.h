#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rankmem::probe {

// The calling thread's Python stack. Every function may run without the GIL and under an
// allocator's lock. A stack ends at the innermost call of `backward()`: on CUDA the nodes run on
// threads that do not have the frames above it, and sites should be the same on every device.
class Interpreter {
 public:
  struct Summary {
    uint64_t hash = 0;  // of every frame's position and module; 0 without frames
    bool in_module = false;
    bool in_backward = false;
  };

  struct Frame {
    uint64_t id = 0;               // tells this call from the others on the stack
    const void* module = nullptr;  // set if the frame is the call of a module
    const void* module_class = nullptr;
    std::string function{};  // for a module, its class
    std::string file{};
    uint32_t line = 0;
    uint32_t column = 0;
  };

  virtual ~Interpreter() = default;

  // A hash of the instruction that is running and its frame; 0 without frames.
  virtual uint64_t Instruction() const = 0;
  virtual Summary Summarize() const = 0;
  // The frames' `id`s, outermost first.
  virtual std::vector<uint64_t> FrameIds() const = 0;
  // The frames, outermost first. Slow.
  virtual std::vector<Frame> Frames() const = 0;

  // Has the main thread scan for roles, as soon as it runs Python code again.
  virtual void RequestScan() const = 0;
};

}  // namespace rankmem::probe
