#include "aggregator/query/routing.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <string>

#include "aggregator/model/parts.h"
#include "aggregator/query/attribution.h"

namespace rankmem::query {
namespace {

// Smaller tensors, such as the counts of tokens, have the same size for any batch.
constexpr uint64_t kMinBatchTensorBytes = 256;
// The buffers that carry tokens to the experts and back may be most of the excess.
constexpr uint64_t kExcessPerByteInExperts = 8;

// What a step's forward passes allocate.
struct Forward {
  uint64_t first_bytes = 0;             // of its first input or activation
  uint64_t first_activation_bytes = 0;  // 0 if that is an expert's
  uint64_t expert_bytes = 0;            // of all that modules named as experts allocate
};

bool IsExpert(std::string_view module) {
  return absl::StrContains(absl::AsciiStrToLower(std::string(module)), "expert");
}

Forward ReadForward(const StepOnDevice& step, const SiteTable& sites) {
  const Chunk& chunk = step.chunks.front();
  const auto is_of_batch = [&](uint32_t index) {
    const Allocation& a = chunk.allocations[index];
    // Autocast's copies of the weights have the same size for any batch, too.
    return index >= chunk.carried && a.device == step.device && a.bytes >= kMinBatchTensorBytes &&
           (a.category == Category::kInput ||
            (a.category == Category::kActivation && sites[a.op].name != "aten::to" &&
             sites[a.op].name != "aten::_to_copy"));
  };
  Forward forward;
  for (uint32_t index = 0; index < chunk.allocations.size(); ++index) {
    if (!is_of_batch(index)) continue;
    const Allocation& a = chunk.allocations[index];
    if (forward.first_bytes == 0) forward.first_bytes = a.bytes;
    if (a.category != Category::kActivation) continue;
    if (!IsExpert(Locate(sites, a.site).module)) forward.first_activation_bytes = a.bytes;
    break;
  }
  for (const v1::Group& module : GroupByModule(PartsWhere(chunk, step.device, is_of_batch), sites))
    forward.expert_bytes += IsExpert(module.name()) ? module.bytes() : 0;
  return forward;
}

}  // namespace

uint64_t BatchBytesOf(const Breakdown& bytes) {
  return bytes[Category::kActivation] + bytes[Category::kInput] + bytes[Category::kAutogradDetail] +
         bytes[Category::kTemporary];
}

Routing JudgeRouting(const StepOnDevice& own, const StepOnDevice& peer, uint64_t excess_bytes,
                     const SiteTable& sites) {
  if (own.chunks.empty() || peer.chunks.empty()) return Routing::kMayBeTheCause;
  const Forward more = ReadForward(own, sites);
  const Forward usual = ReadForward(peer, sites);
  if (const bool experts_have_names = more.expert_bytes + usual.expert_bytes > 0;
      experts_have_names) {
    const bool batch_is_larger = usual.first_activation_bytes > 0 &&
                                 more.first_activation_bytes > usual.first_activation_bytes;
    if (batch_is_larger ||
        more.expert_bytes < usual.expert_bytes + excess_bytes / kExcessPerByteInExperts)
      return Routing::kIsNotTheCause;
  }
  return more.first_bytes > 0 && more.first_bytes <= usual.first_bytes ? Routing::kIsTheCause
                                                                       : Routing::kMayBeTheCause;
}

}  // namespace rankmem::query
