// Reads recordings, and turns other tools' files into the streams that their ranks would have sent.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "aggregator/formats/import/capture.h"

namespace rankmem::import {

// Recognises the format by the content, which is not gzipped.
absl::StatusOr<Capture> ReadCapture(std::string content, const Progress& progress);

struct ImportedRank {
  std::filesystem::path file;
  v1::Hello hello;  // but for a recording's, without the run, the launch and the stream's id
  std::vector<v1::Batch> batches;
  bool cut_off = false;  // a recording that ends within a frame
};

using FileProgress = std::function<void(const std::filesystem::path& file, double done)>;

// Reads all of `paths`, each a file or a folder with one file per rank, or fails with the name of
// the first that is at fault. Recordings may be among them, but not beside other files.
absl::StatusOr<std::vector<ImportedRank>> ReadRanks(const std::vector<std::string>& paths,
                                                    const FileProgress& progress);

}  // namespace rankmem::import
