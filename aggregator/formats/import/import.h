// ReadRanks is the entry to importing. It reads recordings, and turns other tools' files into the
// batches that their ranks would have sent, so that they take the same path as a live job.
// docs/files.md lists the formats.
//
// The `import` and `replay` commands call it, and own the result. It keeps no state, and runs on
// the calling thread.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "aggregator/formats/import/parsed_file.h"

namespace rankmem::import {

// Parses another tool's file, whose format it recognises by the content. Precondition: the content
// is not gzipped.
absl::StatusOr<ParsedFile> ParseFile(std::string content, const Progress& progress);

struct ImportedRank {
  std::filesystem::path file;
  v1::Hello hello;  // Only a recording's has the run, the launch and the stream's id.
  std::vector<v1::Batch> batches;
  bool cut_off = false;  // a recording that ends within a frame
};

using FileProgress = std::function<void(const std::filesystem::path& file, double done)>;

// Reads all of `paths`, each a file or a folder with one file per rank. An error names the first
// file that is at fault. Recordings cannot be mixed with other tools' files.
absl::StatusOr<std::vector<ImportedRank>> ReadRanks(const std::vector<std::string>& paths,
                                                    const FileProgress& progress);

}  // namespace rankmem::import
