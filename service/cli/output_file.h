#pragma once

#include <absl/status/status.h>
#include <zlib.h>

#include <string>

#include "rankmem/v1/notices.pb.h"

namespace rankmem::cli {

// A file that takes its name only once it is whole, and is gzipped if that ends in .gz. `-` is
// standard output, and a pipe or a device is written as it is.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  absl::Status Write(const std::string& bytes);
  // Tells the user that the file has `content`. The run's notices go to standard error, since the
  // file may have no place for them, and may itself be standard output.
  absl::Status Finish(const std::string& content, const v1::Notices& found);

 private:
  absl::Status status() const;

  std::string path_;
  std::string draft_;
  gzFile file_ = nullptr;
  int error_ = 0;
};

}  // namespace rankmem::cli
