// This check finds a rank that has tensors or a CUDA context on the GPU that another rank trains
// on.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "aggregator/diagnose/checks.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

// Identifies a GPU by its host and UUID. The device's name is used only if the UUID is not known,
// because ranks may number their devices differently.
std::pair<std::string, std::string> IdentityOf(const Track& track) {
  const std::string& uuid = track.latest.gpu_usage().uuid();
  return {track.latest.host(), uuid.empty() ? track.latest.device() : uuid};
}

uint64_t BytesOn(const Track& track) {
  const v1::GpuUsage& gpu = track.latest.gpu_usage();
  return std::max(track.peak_bytes, track.latest.reserved_bytes()) + gpu.nccl_bytes() +
         gpu.remainder_bytes();
}

v1::Finding DescribeForeignDevice(Evidence& evidence, const Track& track, uint32_t owner) {
  v1::Finding finding = NewFinding("foreign_device", track.rank, track.device, BytesOn(track));
  if (track.peak_bytes == 0) {
    finding.set_cause("context");
    finding.set_summary(fmt::format(
"Rank {} has a CUDA context on {}, which is the GPU that rank {} trains on.{}", track.rank, finding.device(), owner,
finding.bytes() == 0 ? " The size of the context is not known." : ""));
finding.set_advice("Call torch.cuda.set_device(local_rank) before any other use of CUDA, and pass device_id to init_process_group.");
    return finding;
  }
  const uint64_t step = track.points.empty()
                            ? track.latest.step()
                            : std::ranges::max(track.points, {}, &Point::peak_bytes).step;
  finding.set_cause("tensors");
  finding.set_step(step);
  SetSites(evidence.PeakSites(track.rank, track.device, step), finding);
finding.set_summary(fmt::format("Rank {} allocated up to {} of tensors on {}, which is the GPU that rank {} trains on. The rank therefore has a CUDA context there too.", track.rank, Bytes(track.peak_bytes), finding.device(), owner));
finding.set_advice("Make the listed lines allocate on the rank's own GPU. If they load a checkpoint, pass map_location to torch.load, which otherwise puts tensors on the GPU that saved them.");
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
    return DescribeForeignDevice(evidence, track, owners[IdentityOf(track)]);
  };
  ExamineLargest(std::move(suspects), describe, problems);
}

}  // namespace rankmem::diagnose
