// This is rankmem's interface for C++ programs that use libtorch. A Client records the tensor
// memory of its whole process, on all threads, and sends it to an aggregator. Describe tells it
// which tensors are parameters, buffers and so on, so that their memory gets the right category and
// name. Step marks the end of a training iteration.
//
// The program owns the Client. Only one Client in a process records at a time; one that is made
// meanwhile warns and records nothing. Any thread may call Describe and Step, as long as no other
// thread is changing the model, tensor or optimizer that is passed. A step ends for the whole
// process, so call Step once for each iteration:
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
  // The aggregator's HOST:PORT. The default is RANKMEM_AGGREGATOR, or else 127.0.0.1:7460.
  std::string aggregator{};
  // The run's name. The default is RANKMEM_RUN, the scheduler's job id or the program's name.
  std::string run{};
  // The default comes from the variables of torchrun, Open MPI or Slurm, or else is rank 0 of 1.
  std::optional<uint32_t> rank{};
  uint32_t world_size = 1;  // counts only with `rank`
  // The `rankmem` executable. The default is RANKMEM_EXECUTABLE, or else the one on PATH.
  std::string executable{};
};

enum class Role : uint8_t { kParameter = 1, kGradient, kOptimizerState, kBuffer, kCommunication };

struct Communicator {
  ncclComm* handle = nullptr;
  // The communicator that this one was split from with `splitShare`. Their buffers then count once.
  ncclComm* shares_with = nullptr;
};

// A Client records for as long as it lives. Make it before the first tensor.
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
  // Ends the step, for a program that runs its optimizer itself.
  void Step() const;

 private:
  bool recording_ = false;
};

// A Scope gives a name to what its thread allocates while it lives, like Python's
// `record_function`.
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
