// OutputFile is the file that a command's --output names. It is written under a temporary name and
// renamed when it is complete, so a failure leaves no partial file. A name that ends in .gz is
// compressed, `-` is standard output, and a pipe or a device is written directly.
//
// The command owns it, and uses it from one thread.
#pragma once

#include <absl/status/status.h>
#include <zlib.h>

#include <string>

#include "rankmem/v1/notices.pb.h"

namespace rankmem::cli {

class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  absl::Status Write(const std::string& bytes);
  // Completes the file, and prints "Wrote `content` to PATH". The run's notices go to standard
  // error, because the file may have no place for them, and may itself be standard output.
  absl::Status Finish(const std::string& content, const v1::Notices& found);

 private:
  absl::Status status() const;

  std::string path_;
  std::string temporary_path_;
  gzFile file_ = nullptr;
  int error_ = 0;
};

}  // namespace rankmem::cli
