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
std::pair<std::string, std::string> IdentityOf(const TimeSeries& series) {
  const std::string& uuid = series.latest.gpu_usage().uuid();
  return {series.latest.host(), uuid.empty() ? series.latest.device() : uuid};
}

uint64_t BytesOn(const TimeSeries& series) {
  const v1::GpuUsage& gpu = series.latest.gpu_usage();
  return std::max(series.peak_bytes, series.latest.reserved_bytes()) + gpu.nccl_bytes() +
         gpu.remainder_bytes();
}

v1::Finding DescribeForeignDevice(Evidence& evidence, const TimeSeries& series, uint32_t owner) {
  v1::Finding finding = NewFinding("foreign_device", series.rank, series.device, BytesOn(series));
  if (series.peak_bytes == 0) {
    finding.set_cause("context");
    finding.set_summary(
        fmt::format("Rank {} has a CUDA context on {}, which is the GPU that rank {} trains on.{}",
                    series.rank, finding.device(), owner,
                    finding.bytes() == 0 ? " The size of the context is not known." : ""));
    finding.set_advice(
        "Call torch.cuda.set_device(local_rank) before any other use of CUDA, and pass device_id "
        "to init_process_group.");
    return finding;
  }
  const uint64_t step = series.points.empty()
                            ? series.latest.step()
                            : std::ranges::max(series.points, {}, &Point::peak_bytes).step;
  finding.set_cause("tensors");
  finding.set_step(step);
  SetSites(evidence.PeakSites(series.rank, series.device, step), finding);
  finding.set_summary(
      fmt::format("Rank {} allocated up to {} of tensors on {}, which is the GPU that rank {} "
                  "trains on. The rank therefore has a CUDA context there too.",
                  series.rank, Bytes(series.peak_bytes), finding.device(), owner));
  finding.set_advice(
      "Make the listed lines allocate on the rank's own GPU. If they load a checkpoint, pass "
      "map_location to torch.load, which otherwise puts tensors on the GPU that saved them.");
  return finding;
}

}  // namespace

void FindForeignDevices(Evidence& evidence, Findings& problems) {
  std::map<std::pair<std::string, std::string>, uint32_t> owners;
  for (const TimeSeries* series : evidence.main_series()) {
    if (series->device != kCpu) owners.try_emplace(IdentityOf(*series), series->rank);
  }
  std::vector<Candidate> candidates;
  for (const TimeSeries& series : evidence.all_series()) {
    if (series.device != kCpu && &series != &evidence.MainSeriesOf(series.rank) &&
        owners.contains(IdentityOf(series)))
      candidates.push_back({&series, BytesOn(series)});
  }
  const auto describe = [&](const TimeSeries& series) {
    return DescribeForeignDevice(evidence, series, owners[IdentityOf(series)]);
  };
  ExamineLargest(std::move(candidates), describe, problems);
}

}  // namespace rankmem::diagnose
