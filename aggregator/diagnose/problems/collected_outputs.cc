#include "aggregator/diagnose/problems/collected_outputs.h"

#include "aggregator/diagnose/advice/advisor.h"

namespace rankmem::diagnose {

std::string SettingForOutputs(const Evidence& evidence, std::span<const PeakPart> parts,
                              Device device) {
  std::vector<SiteId> sites;
  for (const PeakPart& part : parts) sites.push_back(part.site);
  const Advisor advisor(evidence.traits(), sites);
  return device == kCpu
             ? advisor.Sentence({Remedy::kReducePredictions})
             : advisor.Sentence({Remedy::kOffloadPredictions, Remedy::kReducePredictions});
}

std::string AdviceOnOutputs(Device device) {
  return std::string(
             "Reduce each batch's output at once to what you need, such as its argmax or a running "
             "sum, or write it to a file. If you keep slices, keep their .clone(), because a slice "
             "keeps the whole tensor alive. If a hook collects the tensors, empty its list.") +
         (device == kCpu ? "" : " Move what you must keep to the host with .cpu().");
}

}  // namespace rankmem::diagnose
