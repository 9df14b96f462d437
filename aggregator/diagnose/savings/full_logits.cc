// This check predicts what it saves to compute the output layer and the loss together, a few rows
// at a time. Otherwise the logits of the whole batch exist at once, and so do several tensors of
// their size: a float32 copy, the log-probabilities, and the gradients of all those.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <set>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

constexpr uint64_t kPiecesOfALoss = 8;

// An OutputLayer is one call that projects hidden states onto many more classes.
struct OutputLayer {
  uint32_t logits = 0;
  uint64_t classes = 0;
  uint64_t rows = 0;
  uint64_t width = 0;
};

std::optional<OutputLayer> AsOutputLayer(const TracedStep& trace, const TracedCall& call) {
  const auto is_weight = [&](uint32_t index) { return trace.IsWeight(index); };
  const auto* const hidden = std::ranges::find_if_not(call.reads, is_weight);
  if (!call.result || hidden == call.reads.end() || std::ranges::none_of(call.reads, is_weight))
    return std::nullopt;
  const v1::Tensor logits = trace.TensorOf(*call.result);
  const v1::Tensor input = trace.TensorOf(*hidden);
  if (logits.shape_size() < 2 || input.shape().empty()) return std::nullopt;
  OutputLayer layer{*call.result, *logits.shape().rbegin(), 1, *input.shape().rbegin()};
  for (int i = 0; i + 1 < logits.shape_size(); ++i) layer.rows *= logits.shape(i);
  if (layer.width == 0 || layer.classes < 2 * layer.width || layer.rows < kPiecesOfALoss)
    return std::nullopt;
  return layer;
}

// Logits follows the logits of a traced step through the loss and its backward pass.
class Logits {
 public:
  Logits(const TracedStep& trace, const SiteTraitsTable& traits) : trace_(trace), traits_(traits) {
    SiteId previous_layer = 0;
    for (const TracedCall& call : trace.calls()) {
      if (!traits[call.site].is_product || !traits[call.site].in_forward() ||
          std::ranges::none_of(call.reads, [&](uint32_t i) { return trace.IsWeight(i); }))
        continue;
      const std::optional<OutputLayer> layer = AsOutputLayer(trace, call);
      if (layer && FollowForward(*layer)) {
        in_pieces_ |= call.caller == previous_layer;
        if (call.builds_graph) layer_ = layer;
        is_plain_ &= call.builds_graph;
      }
      previous_layer = call.caller;
    }
    if (layer_) FollowBackward();
  }

  // Returns the layer that is trained through, unless it runs in pieces already.
  std::optional<OutputLayer> layer() const { return in_pieces_ ? std::nullopt : layer_; }
  // Returns whether nothing but a cross entropy is computed from the logits.
  bool is_plain() const { return is_plain_; }

  // `piece` is the share of the logits that exists at once, in each of the tensors of their size.
  std::vector<Fate> FatesInPieces(double piece) const {
    std::vector<Fate> fates(trace_.size());
    std::set<SiteId> sites;
    for (const uint32_t index : tensors_) {
      sites.insert(trace_[index].site);
      const auto products = std::ranges::upper_bound(results_of_backward_, index);
      fates[index] = {.scale = piece};
      if (products != results_of_backward_.end()) fates[index].freed_before = *products + 1;
    }
    for (uint32_t index = 0; index < trace_.chunk().carried; ++index) {
      if (sites.contains(trace_[index].site) && trace_[index].freed) fates[index].scale = 0;
    }
    return fates;
  }
  const std::set<uint32_t>& tensors() const { return tensors_; }
  // Returns the last result of each backward pass of the layer: its weight's gradient, if trained.
  const std::vector<uint32_t>& results_of_backward() const { return results_of_backward_; }

 private:
  bool IsLarge(uint32_t index, const OutputLayer& layer) const {
    return trace_[index].bytes >= trace_[layer.logits].bytes / 4 && !trace_.IsWeight(index);
  }

  // Adds what is computed from the layer's result, and returns true, if that includes a softmax.
  bool FollowForward(const OutputLayer& layer) {
    constexpr std::array kOfCrossEntropy = {
        "aten::cross_entropy_loss", "aten::log_softmax", "aten::nll_loss_nd", "aten::to",
        "aten::contiguous",         "aten::reshape",     "aten::flatten"};
    std::vector<uint32_t> found = {layer.logits};
    std::set<SiteId> callers;
    bool has_softmax = false;
    bool is_plain = true;
    for (size_t i = 0; i < found.size(); ++i) {
      for (const uint32_t position : trace_.UsersOf(found[i])) {
        const TracedCall& call = trace_.calls()[position];
        if (!traits_[call.site].in_forward() || !call.result) continue;
        if (traits_[call.site].is_product || call.name.find("attention") != std::string_view::npos)
          return false;
        has_softmax |= call.name == "aten::cross_entropy_loss" || call.name.ends_with("softmax") ||
                       call.name == "aten::logsumexp";
        is_plain &= std::ranges::count(kOfCrossEntropy, call.name) > 0;
        callers.insert(call.caller);
        for (const uint32_t index : call.makes) {
          if (IsLarge(index, layer) && std::ranges::count(found, index) == 0)
            found.push_back(index);
        }
      }
    }
    if (!has_softmax) return false;
    tensors_.insert(found.begin(), found.end());
    loss_sites_.merge(callers);
    is_plain_ &= is_plain;
    return true;
  }

  void FollowBackward() {
    const SiteTable& sites = traits_.sites();
    bool after_product = false;
    for (const TracedCall& call : trace_.calls()) {
      if (!traits_[call.site].in_backward || !call.result || !layer_) continue;
      const bool reads =
          std::ranges::any_of(call.reads, [&](uint32_t i) { return tensors_.contains(i); });
      if (reads && traits_[call.site].is_product) {
        if (std::exchange(after_product, true)) results_of_backward_.pop_back();
        results_of_backward_.push_back(*call.result);
      } else if (reads || loss_sites_.contains(sites[call.caller].parent)) {
        for (const uint32_t index : call.makes) {
          if (!IsLarge(index, *layer_) || trace_[index].category == Category::kGradient) continue;
          tensors_.insert(index);
          after_product = false;
        }
      }
    }
  }

  const TracedStep& trace_;
  const SiteTraitsTable& traits_;
  std::optional<OutputLayer> layer_;
  std::set<uint32_t> tensors_;
  std::set<SiteId> loss_sites_;
  std::vector<uint32_t> results_of_backward_;
  bool is_plain_ = true;
  bool in_pieces_ = false;
};

// torch's linear_cross_entropy has one buffer, for so many rows that it is as large as its input.
std::vector<Fate> FatesWhenFused(const TracedStep& trace, const Logits& logits,
                                 const OutputLayer& layer) {
  std::vector<Fate> fates = logits.FatesInPieces(0);
  const uint64_t ratio = (layer.classes + layer.width - 1) / layer.width;
  const uint64_t rows = std::min(std::bit_ceil((layer.rows + ratio - 1) / ratio), layer.rows);
  for (const uint32_t index : logits.results_of_backward())
    fates[index].added_bytes = trace[layer.logits].bytes / layer.rows * rows;
  return fates;
}

// The sum of the earlier pieces' gradients for the weight exists while the next one is computed.
std::vector<Fate> FatesWhenCheckpointed(const TracedStep& trace, const Logits& logits) {
  std::vector<Fate> fates = logits.FatesInPieces(1.0 / kPiecesOfALoss);
  for (const uint32_t result : logits.results_of_backward()) {
    fates[result].added_bytes = trace[result].bytes;
    for (const uint32_t index : logits.tensors()) {
      if (fates[index].freed_before == result + 1) fates[index].added_bytes = trace[result].bytes;
    }
  }
  return fates;
}

}  // namespace

std::optional<Saving> ChunkTheLoss(const SavingInput& given) {
  if (!given.trace) return std::nullopt;
  const TracedStep& trace = *given.trace;
  const Logits logits(trace, given.evidence.traits());
  const std::optional<OutputLayer> layer = logits.layer();
  if (!layer) return std::nullopt;
  // For 16-bit logits on the CPU, torch's fused loss makes several float32 copies of the weight.
  const bool fuses = logits.is_plain() && (given.series.device != kCpu ||
                                           trace.TensorOf(layer->logits).dtype() == "float32");
  const std::vector<Fate> fates =
      fuses ? FatesWhenFused(trace, logits, *layer) : FatesWhenCheckpointed(trace, logits);

  v1::Finding finding =
      NewSaving("full_logits", given, given.recorded, trace.Affected(fates, given.recorded));
  finding.set_cause(fuses ? "fusable" : "in_pieces");
  finding.set_summary(fmt::format(
      "The logits have {} for each of {}. With the loss's tensors of the same size, they take {}, "
      "which is {} of training's peak.",
      Count(layer->classes, "value"), Count(layer->rows, "position"), Bytes(finding.bytes()),
      Share(finding.bytes(), given.recorded.TrainingPeak().bytes)));
  finding.set_advice(
      fuses
          ? fmt::format("Fuse the output layer with the cross entropy: {}. The model then returns "
                        "no logits in training.",
                        given.advisor.Clauses({Remedy::kFuseLoss}))
          : fmt::format("Split the hidden states into {} pieces along the positions. Compute the "
                        "output layer, and all that is made from its logits, in one function for "
                        "each piece, and call that through torch.utils.checkpoint.checkpoint. The "
                        "output layer then runs twice in each step.",
                        kPiecesOfALoss));
  return Saving{finding, [&trace, fates](WhatIf& step) { trace.Apply(fates, step); }};
}

}  // namespace rankmem::diagnose
