#include "aggregator/categorize/site_traits.h"

#include <algorithm>
#include <array>
#include <span>

namespace rankmem {
namespace {

// Functions in torch's package: those of a file or folder, or only the one named.
struct Code {
  std::string_view path;
  std::string_view function{};
};

constexpr auto kCommunication = std::to_array<Code>({
    {"nn/parallel/distributed.py", "_ddp_init_helper"},
    {"nn/parallel/distributed.py", "_pre_forward"},  // rebuilds the buckets
    {"nn/parallel/distributed.py", "_distributed_broadcast_coalesced"},
    {"nn/parallel/distributed.py", "main_hook"},
    {"distributed/utils.py", "_sync_params_and_buffers"},
    {"distributed/utils.py", "_verify_param_shape_across_processes"},
    {"distributed/distributed_c10d.py"},
    {"distributed/algorithms/ddp_comm_hooks/"},
    {"distributed/fsdp/_fully_shard/_fsdp_collectives.py"},
});

// DDP moves the inputs to the device in _pre_forward.
constexpr auto kNotCommunication = std::to_array<Code>({{"distributed/utils.py", "_recursive_to"}});

constexpr auto kDdpBucket = std::to_array<Code>({
    {"nn/parallel/distributed.py", "_ddp_init_helper"},
    {"nn/parallel/distributed.py", "_pre_forward"},
});
constexpr auto kUnshardedParameter = std::to_array<Code>({
    {"distributed/fsdp/_fully_shard/_fsdp_param.py", "init_all_gather_outputs"},
    {"distributed/fsdp/_fully_shard/_fsdp_param.py", "alloc_storage"},
});

constexpr auto kCompiledGraph =
    std::to_array<Code>({{"_functorch/_aot_autograd/runtime_wrappers.py"}, {"fx/graph_module.py"}});

// A snapshot's stacks have these, and no frames for modules.
constexpr auto kModuleCall = std::to_array<Code>({{"nn/modules/module.py", "_call_impl"}});
constexpr auto kModelBuilding =
    std::to_array<Code>({{"nn/modules/", "__init__"}, {"nn/modules/module.py", "_apply"}});

constexpr auto kSeedOfBackward = std::to_array<Code>({{"autograd/__init__.py", "_make_grads"}});

constexpr auto kLoader = std::to_array<Code>({{"utils/data/"}});

constexpr auto kFileReader = std::to_array<Code>({{"serialization.py", "load"}});
constexpr auto kStateDictLoader =
    std::to_array<Code>({{"nn/modules/module.py", "_load_from_state_dict"}});

constexpr auto kOptimizer =
    std::to_array<Code>({{"optim/"}, {"distributed/optim/zero_redundancy_optimizer.py"}});

constexpr auto kShardedOptimizer =
    std::to_array<Code>({{"distributed/optim/zero_redundancy_optimizer.py"}});
constexpr auto kFusableOptimizer = std::to_array<Code>(
    {{"optim/adam.py"}, {"optim/adamw.py"}, {"optim/sgd.py"}, {"optim/adagrad.py"}});
constexpr auto kNotOptimizer =
    std::to_array<Code>({{"optim/swa_utils.py"}, {"optim/lr_scheduler.py"}});

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

void EnterTorchFunction(std::string_view path, std::string_view function, SiteTraits& traits) {
  const auto is = [&](std::span<const Code> codes) {
    return std::ranges::any_of(codes, [&](const Code& code) {
      return path.starts_with(code.path) && (code.function.empty() || code.function == function);
    });
  };
  if (is(kCommunication)) traits.communication = true;
  if (is(kDdpBucket)) traits.ddp_bucket = true;
  if (is(kNotCommunication)) traits.communication = traits.ddp_bucket = false;
  if (is(kUnshardedParameter)) traits.unsharded_parameter = true;
  if (is(kSeedOfBackward)) traits = {.in_backward = true};
  if (is(kLoader)) traits.in_loader = true;
  if (is(kFileReader)) traits.reads_file = true;
  if (is(kStateDictLoader)) traits.loads_state_dict = true;
  if (is(kModuleCall)) traits.in_model = !traits.in_loader;
  if (is(kModelBuilding)) traits.builds_model = true;
  if (is(kCompiledGraph) && !traits.in_optimizer) traits.in_model = true;
  if (is(kCompiledGraph)) traits.compiled = true;
  if (is(kShardedOptimizer)) traits.sharded_optimizer = true;
  if (function.starts_with("_multi_tensor_") || function.starts_with("_single_tensor_")) {
    traits.foreach_optimizer = function.starts_with("_multi");
    traits.fusable_optimizer = is(kFusableOptimizer);
  }
  if (is(kOptimizer) && !is(kNotOptimizer)) {
    traits.in_optimizer = true;
    // optimizer.py only wraps `step`, which may be anyone's.
    traits.in_builtin_optimizer = path != "optim/optimizer.py";
  }
}

void EnterOtherFunction(const Frame& frame, SiteTraits& traits) {
  if (frame.file.ends_with("/safetensors/torch.py")) traits.reads_file = true;
  if (Contains(frame.name, "closure") || (traits.in_builtin_optimizer && frame.user_code)) {
    traits.in_optimizer = traits.in_builtin_optimizer = false;
  }
}

SiteTraits Enter(const Frame& frame, SiteTraits traits) {
  switch (frame.kind) {
    case v1::FRAME_KIND_PYTHON:
      if (const std::string_view path = PathInTorch(frame.file); !path.empty()) {
        EnterTorchFunction(path, frame.name, traits);
      } else {
        EnterOtherFunction(frame, traits);
      }
      break;
    case v1::FRAME_KIND_MODULE:
      // A dataset's transforms are modules too.
      traits.in_model = !traits.in_loader;
      traits.in_optimizer = traits.in_builtin_optimizer = false;
      break;
    case v1::FRAME_KIND_BACKWARD:
      return {.in_backward = true};  // the frames above are those of the forward pass
    case v1::FRAME_KIND_RECOMPUTATION:
      traits.recomputing = true;
      break;
    case v1::FRAME_KIND_ANNOTATION:
      // All that a C++ program, or a Chrome trace without stacks, has to go by.
      if (frame.name.starts_with("Optimizer.step") && !traits.in_backward)
        traits.in_optimizer = true;
      if (frame.name.starts_with("enumerate(DataLoader)")) traits.in_loader = true;
      if (frame.name == "allocator total" || frame.name == "unrecorded allocations")
        traits.allocator_total = true;
      break;
    case v1::FRAME_KIND_OPERATOR:
      traits.is_product = frame.name.ends_with("mm") || frame.name == "aten::linear" ||
                          frame.name == "aten::matmul" || frame.name == "aten::einsum";
      break;
    case v1::FRAME_KIND_THREAD:
      traits.communication = Contains(frame.name, "gloo") || Contains(frame.name, "nccl");
      break;
    default:
      break;
  }
  return traits;
}

}  // namespace

void SiteTraitsTable::Update() {
  for (auto site = static_cast<SiteId>(traits_.size()); site < sites_.size(); ++site) {
    traits_.push_back(Enter(sites_[site], traits_[sites_[site].parent]));
  }
}

}  // namespace rankmem
