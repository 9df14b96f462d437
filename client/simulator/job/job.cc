#include "client/simulator/job/job.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <set>

#include "client/simulator/job/settings.h"

namespace rankmem::simulator {
namespace {

namespace fs = std::filesystem;

// The first is the simulator. The other two are empty, and have the names by which programs load
// the driver and NVML: with these loaded already, the real ones never are.
constexpr std::array kLibraries = {"librankmem_simulator.so", "libcuda.so.1", "libnvidia-ml.so.1"};
constexpr std::string_view kLibrariesLink = "lib";

// These variables tell experiment trackers to send nothing.
constexpr auto kTrackerSettings = std::to_array<std::pair<const char*, const char*>>({
    {"CLEARML_OFFLINE_MODE", "1"},
    {"COMET_START_ONLINE", "0"},
    {"NEPTUNE_MODE", "offline"},
    {"SWANLAB_MODE", "disabled"},
    {"WANDB_MODE", "disabled"},
});

std::set<fs::path> EntriesOf(const fs::path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), fs::directory_iterator()};
}

std::vector<BlindReads> ReadBlindReads(const fs::path& folder) {
  std::map<std::string, uint64_t> counts;
  for (const fs::path& path : EntriesOf(folder)) {
    std::ifstream file(path);
    for (BlindReads line; file >> line.count >> std::ws && std::getline(file, line.place);)
      counts[line.place] += line.count;
  }
  std::vector<BlindReads> reads;
  reads.reserve(counts.size());
  for (const auto& [place, count] : counts) reads.push_back({place, count});
  std::ranges::stable_sort(reads, std::greater(), &BlindReads::count);
  return reads;
}

// Calls `visit` with each file or folder below `held`, and the real path that it stands for. Of a
// folder that really exists, it visits what is in it first.
template <typename Visit>
void Walk(const fs::path& held, const fs::path& real, Visit visit) {  // NOLINT(misc-no-recursion)
  for (const fs::path& entry : EntriesOf(held)) {
    std::error_code error;
    const fs::path counterpart = real / entry.filename();
    if (fs::is_directory(fs::symlink_status(entry, error)) && fs::is_directory(counterpart, error))
      Walk(entry, counterpart, visit);
    visit(entry, counterpart);
  }
}

}  // namespace

Job::Job(JobOptions options) : options_(std::move(options)) {
  std::string name = fs::canonical(fs::temp_directory_path()) / "rankmem-simulation-XXXXXX";
  if (!mkdtemp(name.data()))
    throw fs::filesystem_error("mkdtemp", name, {errno, std::generic_category()});
  folder_ = name;
  for (const std::string_view folder : {kMessagesFolder, kBlindReadsFolder, kUnsimulatedFolder})
    fs::create_directory(folder_ / folder);
  fs::create_directory_symlink(options_.libraries, folder_ / kLibrariesLink);
  const std::ofstream start(folder_ / kStartFile);
}

Job::~Job() {
  Walk(folder_ / kWrittenFolder, "/", [&](const fs::path& /*held*/, const fs::path& real) {
    if (!IsOlderThanJob(real, folder_)) rmdir(real.c_str());  // which needs it to be empty
  });
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::map<std::string, std::string> Job::Variables() const {
  // LD_PRELOAD has no way to quote its separators.
  const bool can_be_listed = options_.libraries.native().find_first_of(" :") == std::string::npos;
  const fs::path libraries = can_be_listed ? options_.libraries : folder_ / kLibrariesLink;
  std::string preload;
  for (const char* library : kLibraries) preload += (libraries / library).native() + ":";
  std::string devices = "0";
  for (int gpu = 1; gpu < options_.gpus; ++gpu) devices += "," + std::to_string(gpu);

  std::map<std::string, std::string> variables = {
      {"LD_PRELOAD", preload + std::string(Variable("LD_PRELOAD"))},
      {"CUDA_VISIBLE_DEVICES", devices},
      {"TRITON_LIBCUDA_PATH", libraries},
      // The autotuners time kernels that do nothing. A real job must never get their choices.
      {"TORCHINDUCTOR_CACHE_DIR", options_.cache / "torchinductor_simulated"},
      {"TRITON_CACHE_DIR", options_.cache / "triton_simulated"},
      {"TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE", "0"},
      {"TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE", "0"},
      {"TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE", "0"},
      {"TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE", "0"},
      {kModelVariable, std::string(options_.model->name)},
      {kCountVariable, std::to_string(options_.gpus)},
      {kCapacityVariable, std::to_string(options_.capacity_bytes)},
      {kFolderVariable, folder_},
      {kGuardVariable, ""},
  };
  if (!options_.allow_writes) {
    std::error_code error;
    const fs::path working_directory = fs::current_path(error);
    variables[kGuardVariable] = error ? "/" : working_directory;
    variables.insert(kTrackerSettings.begin(), kTrackerSettings.end());
  }
  return variables;
}

Findings Job::ReadFindings() const {
  Findings findings;
  findings.blind_reads = ReadBlindReads(folder_ / kBlindReadsFolder);
  for (const fs::path& marker : EntriesOf(folder_ / kUnsimulatedFolder))
    findings.not_simulated.push_back(marker.filename());

  std::error_code error;
  Walk(folder_ / kWrittenFolder, "/", [&](const fs::path& held, const fs::path& real) {
    if (!fs::exists(fs::symlink_status(real, error))) {
      findings.not_written.push_back(real);
    } else if (!fs::is_directory(fs::symlink_status(held, error))) {
      findings.not_replaced.push_back(real);
    }
  });
  Walk(folder_ / kRemovedFolder, "/", [&](const fs::path& mark, const fs::path& real) {
    if (!fs::is_directory(mark, error) && std::ranges::count(findings.not_replaced, real) == 0)
      findings.not_removed.push_back(real);
  });

  std::set<std::string> uploads;
  std::ifstream file(folder_ / kUploadsFile);
  for (std::string line; std::getline(file, line);) uploads.insert(line);
  findings.not_uploaded.assign(uploads.begin(), uploads.end());
  return findings;
}

}  // namespace rankmem::simulator
