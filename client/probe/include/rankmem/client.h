// rankmem for libtorch programs.
//
//   rankmem::Client memory({.run = "resnet"});
//   for (const auto& batch : *loader) {
//     memory.Describe(*model);
//     optimizer.zero_grad();
//     Loss(model->forward(batch.data), batch.target).backward();
//     memory.Step(optimizer);
//   }
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

struct ncclComm;  // an ncclComm_t points to one

namespace at {
class Tensor;
struct RecordFunction;
}  // namespace at

namespace torch::nn {
class Module;
}

namespace torch::optim {
class Optimizer;
}

namespace rankmem {

struct ClientOptions {
  // HOST:PORT. By default RANKMEM_AGGREGATOR, else 127.0.0.1:7460.
  std::string aggregator{};
  // By default RANKMEM_RUN, else the scheduler's job id, else the program's name.
  std::string run{};
  // By default from torchrun's, Open MPI's or Slurm's variables, else rank 0 of 1.
  std::optional<uint32_t> rank{};
  uint32_t world_size = 1;  // counts only with `rank`
  // The `rankmem` executable. By default RANKMEM_EXECUTABLE, else the one on PATH.
  std::string executable{};
};

enum class Role : uint8_t { kParameter = 1, kGradient, kOptimizerState, kBuffer, kCommunication };

struct Communicator {
  ncclComm* handle = nullptr;
  // The one that it was split from with `splitShare`. Their buffers then count once.
  ncclComm* shares_with = nullptr;
};

// Records the process's tensor memory for as long as it lives. Make it before the first tensor.
//
// It never throws errors of its own, and holds no reference to what it is given. If it cannot work,
// or another Client is recording, it says so in one line on standard error and does nothing.
class Client {
 public:
  explicit Client(const ClientOptions& options = {});
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  // Waits a few seconds at most for the last events to be delivered.
  ~Client();

  bool recording() const { return recording_; }

  // States the roles of a model's parameters, gradients and buffers. Call it before the first
  // forward pass and after moving the model; more often does no harm.
  void Describe(const torch::nn::Module& model) const;
  // States the role of any other tensor.
  void Describe(const at::Tensor& tensor, Role role, const std::string& name = "") const;

  // Asks NCCL how much GPU memory the process's communicators hold. Name all of them, and call it
  // now and then: NCCL takes its buffers when it first needs them.
  void Describe(const std::vector<Communicator>& communicators) const;

  // Runs `optimizer.step()`, states the roles of its parameters and of the state of libtorch's own
  // first-order optimizers, and ends the step.
  void Step(torch::optim::Optimizer& optimizer) const;
  // Only ends the step.
  void Step() const;

 private:
  bool recording_ = false;
};

// Names what its thread allocates while it lives, like Python's `record_function`.
class Scope {
 public:
  explicit Scope(const std::string& name);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  std::unique_ptr<at::RecordFunction> annotation_;
};

}  // namespace rankmem
