// A rank with tensors or a context on the GPU that another one trains on.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "aggregator/diagnose/checks.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

// Ranks may number their devices differently, so the name is only the second best.
std::pair<std::string, std::string> IdentityOf(const Track& track) {
  const std::string& uuid = track.latest.gpu_usage().uuid();
  return {track.latest.host(), uuid.empty() ? track.latest.device() : uuid};
}

uint64_t BytesOn(const Track& track) {
  const v1::GpuUsage& gpu = track.latest.gpu_usage();
  return std::max(track.peak_bytes, track.latest.reserved_bytes()) + gpu.nccl_bytes() +
         gpu.remainder_bytes();
}

v1::Finding Describe(Evidence& evidence, const Track& track, uint32_t owner) {
  v1::Finding finding = NewFinding("foreign_device", track.rank, track.device, BytesOn(track));
  if (track.peak_bytes == 0) {
    finding.set_cause("context");
    finding.set_summary(fmt::format("It has a CUDA context{} on the GPU that rank {} trains on.",
                                    finding.bytes() == 0 ? ", of a size that is not known," : "",
                                    owner));
    finding.set_advice(
        "Call torch.cuda.set_device(local_rank) before anything else touches CUDA, and pass "
        "device_id to init_process_group.");
    return finding;
  }
  const uint64_t step = track.points.empty()
                            ? track.latest.step()
                            : std::ranges::max(track.points, {}, &Point::peak_bytes).step;
  finding.set_cause("tensors");
  finding.set_step(step);
  SetSites(query::GroupBySite(evidence.PeakParts(track.rank, track.device, step), evidence.sites()),
           finding);
  finding.set_summary(
      fmt::format("It has had {} of tensors, and so a context, on the GPU that rank {} trains on.",
                  Bytes(track.peak_bytes), owner));
  finding.set_advice(
      "Give these lines the rank's own device. A checkpoint goes to the GPU that it was saved "
      "from, unless torch.load has a map_location.");
  return finding;
}

}  // namespace

void FindForeignDevices(Evidence& evidence, Findings& problems) {
  std::map<std::pair<std::string, std::string>, uint32_t> owners;
  for (const Track* track : evidence.main_tracks()) {
    if (track->device != kCpu) owners.try_emplace(IdentityOf(*track), track->rank);
  }
  std::vector<Suspect> suspects;
  for (const Track& track : evidence.tracks()) {
    if (track.device != kCpu && &track != &evidence.MainTrackOf(track.rank) &&
        owners.contains(IdentityOf(track)))
      suspects.push_back({&track, BytesOn(track)});
  }
  const auto describe = [&](const Track& track) {
    return Describe(evidence, track, owners[IdentityOf(track)]);
  };
  ExamineLargest(std::move(suspects), describe, problems);
}

}  // namespace rankmem::diagnose
