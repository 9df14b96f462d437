// How a simulated job's processes learn of their GPUs, and where they leave what they find.
//
// `Job` sets the variables below and makes the job's folder. Every process of the job inherits the
// variables, and shares the folder with the others.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "client/simulator/job/gpu_models.h"

namespace rankmem::simulator {

inline constexpr int kMaxGpus = 64;
inline constexpr uint64_t kMaxCapacityBytes = uint64_t{1} << 42U;

inline constexpr const char* kModelVariable = "RANKMEM_SIMULATED_GPU";
inline constexpr const char* kCountVariable = "RANKMEM_SIMULATED_COUNT";
inline constexpr const char* kCapacityVariable = "RANKMEM_SIMULATED_BYTES";
inline constexpr const char* kFolderVariable = "RANKMEM_SIMULATED_FOLDER";
// Where the job was launched. It is empty under `--allow-writes`, which turns the guard off.
inline constexpr const char* kGuardVariable = "RANKMEM_SIMULATED_GUARD";

// These three are for users to set.
inline constexpr const char* kEventsVariable = "RANKMEM_SIMULATED_EVENTS";
inline constexpr const char* kContextVariable = "RANKMEM_SIMULATED_CONTEXT_MIB";
inline constexpr const char* kCommunicatorVariable = "RANKMEM_SIMULATED_NCCL_MIB";

// The entries of the job's folder.
inline constexpr std::string_view kStartFile = "start";            // as old as the job
inline constexpr std::string_view kUsageFile = "usage";            // see gpu/usage_table.h
inline constexpr std::string_view kMessagesFolder = "messages";    // see gpu/message_log.h
inline constexpr std::string_view kBlindReadsFolder = "blind";     // see gpu/blind_reads.h
inline constexpr std::string_view kUnsimulatedFolder = "notices";  // a file for each name
inline constexpr std::string_view kHeldFolder = "held";            // see guard/overlay.h
inline constexpr std::string_view kWrittenFolder = "held/written";
inline constexpr std::string_view kRemovedFolder = "held/removed";
inline constexpr std::string_view kUploadsFile = "uploads";  // a line for each

struct Settings {
  const GpuModel* model = nullptr;
  int gpus = 0;
  uint64_t capacity_bytes = 0;
  uint64_t context_bytes = 0;
  uint64_t communicator_bytes = 0;
  bool events_finish_late = false;
  std::filesystem::path folder;
};

// The value of an environment variable, or the empty string.
std::string_view Variable(const char* name);

// Reads the variables when it is first called.
const Settings& JobSettings();

// Whether the file at `path` was made before the job that has `folder` began.
bool IsOlderThanJob(const std::filesystem::path& path, const std::filesystem::path& folder);

}  // namespace rankmem::simulator
