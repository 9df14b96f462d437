#include "rankmem/client.h"

#include <ATen/record_function.h>
#include <torch/nn/module.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <cerrno>
#include <cstdlib>

#include "client/probe/core/relay_process.h"
#include "client/probe/devices/cuda_hook.h"
#include "client/probe/devices/nccl_memory.h"
#include "client/probe/torch/probe.h"
#include "client/probe/torch/tensor_memory.h"

namespace rankmem {
namespace {

namespace optim = torch::optim;

static_assert(static_cast<int>(Role::kCommunication) ==
              static_cast<int>(ring::Role::kCommunication));

std::vector<std::string> RelayCommand(const ClientOptions& options) {
  std::string executable = options.executable;
  if (executable.empty()) {
    const char* setting = std::getenv("RANKMEM_EXECUTABLE");
    executable = setting ? setting : "rankmem";
  }
  std::vector<std::string> command = {executable, "relay", "--program",
                                      program_invocation_short_name};
  if (!options.aggregator.empty()) command.push_back("--aggregator=" + options.aggregator);
  if (!options.run.empty()) command.push_back("--run=" + options.run);
  if (options.rank) {
    command.insert(command.end(),
                   {"--place", std::to_string(*options.rank), std::to_string(options.world_size)});
  }
  return command;
}

std::vector<at::Tensor> TensorsOf(const optim::OptimizerParamState& state) {
  if (const auto* adam = dynamic_cast<const optim::AdamParamState*>(&state)) {
    return {adam->exp_avg(), adam->exp_avg_sq(), adam->max_exp_avg_sq()};
  }
  if (const auto* adamw = dynamic_cast<const optim::AdamWParamState*>(&state)) {
    return {adamw->exp_avg(), adamw->exp_avg_sq(), adamw->max_exp_avg_sq()};
  }
  if (const auto* sgd = dynamic_cast<const optim::SGDParamState*>(&state)) {
    return {sgd->momentum_buffer()};
  }
  if (const auto* rmsprop = dynamic_cast<const optim::RMSpropParamState*>(&state)) {
    return {rmsprop->square_avg(), rmsprop->momentum_buffer(), rmsprop->grad_avg()};
  }
  if (const auto* adagrad = dynamic_cast<const optim::AdagradParamState*>(&state)) {
    return {adagrad->sum()};
  }
  return {};
}

}  // namespace

Client::Client(const ClientOptions& options) {
  if (!probe::Begin(/*interpreter=*/nullptr)) {
    probe::Warn(
        "this rankmem::Client records nothing, and training goes on. Unless a line above names "
        "another cause, the process has a Client already: destroy that one first");
    return;
  }
  recording_ = probe::Connect(RelayCommand(options), {});
  if (recording_) {
    probe::AttachCuda();
  } else {
    probe::End();
  }
}

Client::~Client() {
  if (recording_) probe::End();
}

void Client::Describe(const torch::nn::Module& model) const {
  if (!recording_) return;
  for (const auto& named : model.named_parameters()) {
    Describe(named.value(), Role::kParameter, named.key());
  }
  for (const auto& named : model.named_buffers()) {
    Describe(named.value(), Role::kBuffer, named.key());
  }
}

void Client::Describe(const at::Tensor& tensor, Role role, const std::string& name) const {
  if (!recording_ || !tensor.defined()) return;
  if (tensor.is_cuda()) probe::AttachCuda();
  const probe::TensorRole fact{tensor.unsafeGetTensorImpl(),
                               name.empty() ? 0 : probe::TensorName(name)};
  probe::SetRoles(static_cast<ring::Role>(role), {&fact, 1});
}

void Client::Describe(const std::vector<Communicator>& communicators) const {
  std::vector<probe::NcclCommunicator> all;
  for (const auto& [handle, shares_with] : communicators) {
    if (handle) all.push_back({handle, shares_with});
  }
  if (recording_) probe::ReportNccl(all);
}

void Client::Step(optim::Optimizer& optimizer) const {
  {
    const Scope scope("Optimizer.step");  // the aggregator knows this name
    optimizer.step();
  }
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) Describe(parameter, Role::kParameter);
  }
  for (const auto& [parameter, state] : optimizer.state()) {
    for (const at::Tensor& tensor : TensorsOf(*state)) Describe(tensor, Role::kOptimizerState);
  }
  Step();
}

void Client::Step() const {
  if (!recording_) return;
  probe::AttachCuda();
  probe::EndStep();
}

Scope::Scope(const std::string& name)
    : annotation_(std::make_unique<at::RecordFunction>(at::RecordScope::USER_SCOPE)) {
  if (annotation_->isActive()) annotation_->before(std::string_view(name));
}

Scope::~Scope() = default;

}  // namespace rankmem
