// Interpreter is the interface through which the probe's core reads the calling thread's Python
// stack, so that the core itself needs none of Python's headers. The real one, in
// client/probe/cpython, lives as long as the process. Its functions run on any thread, without the
// GIL and perhaps under an allocator's lock.
//
// During a backward pass, the stack has only the frames inside the innermost `backward()` call,
// such as those of a hook. That call and its callers, such as the training loop, are dropped. On
// CUDA, autograd runs on threads that lack those outer frames, and a site should be the same on
// every device.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rankmem::probe {

// ScanExtent is how much a scan for roles looks at (see scan_trigger.h). rankmem/_probe.py has the
// same numbers.
enum class ScanExtent : uint8_t { kNothing, kNewTensors, kEverything };

class FrameSites;

class Interpreter {
 public:
  struct Summary {
    uint64_t hash = 0;         // of every frame's position and module's key; 0 without frames
    uint64_t instruction = 0;  // the result of Instruction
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

  // Returns a hash of the instruction that is running and its frame, or 0 if there is no frame.
  virtual uint64_t Instruction() const = 0;
  virtual Summary Summarize(const FrameSites& sites) const = 0;
  // Returns the `id` of each frame, outermost first.
  virtual std::vector<uint64_t> FrameIds() const = 0;
  // Returns the frames, outermost first. This is slow.
  virtual std::vector<Frame> Frames() const = 0;

  // Returns the name of the class of a live object.
  virtual std::string_view ClassName(const void* object) const = 0;

  // Has the main thread scan for roles as soon as it runs Python code again.
  virtual void RequestScan(ScanExtent extent) const = 0;
  // Likewise has it take the census that the CensusTrigger wants.
  virtual void RequestCensus() const = 0;
};

}  // namespace rankmem::probe
