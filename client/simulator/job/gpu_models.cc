#include "client/simulator/job/gpu_models.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace rankmem::simulator {
namespace {

std::string Simplified(std::string_view name) {
  std::string simplified;
  for (const unsigned char character : name) {
    if (std::isalnum(character) != 0) simplified += static_cast<char>(std::tolower(character));
  }
  if (simplified.starts_with("rtx")) simplified.erase(0, 3);
  if (simplified.ends_with("gb")) simplified.resize(simplified.size() - 2);
  return simplified;
}

}  // namespace

const GpuModel* FindGpuModel(std::string_view name) {
  const std::string wanted = Simplified(name);
  const auto* model = std::ranges::find_if(kGpuModels, [&](const GpuModel& candidate) {
    return Simplified(candidate.name) == wanted || Simplified(candidate.product) == wanted;
  });
  return model == kGpuModels.end() ? nullptr : model;
}

}  // namespace rankmem::simulator
