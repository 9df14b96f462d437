#include "service/cli/render/output_file.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "aggregator/model/notices.h"
#include "client/transport/quoting.h"
#include "service/cli/render/output.h"

namespace rankmem::cli {

namespace fs = std::filesystem;

OutputFile::OutputFile(const std::string& path) : path_(path) {
  const char* mode = path.ends_with(".gz") ? "wb" : "wbT";
  std::error_code ignored;
  const fs::file_status existing = fs::symlink_status(path, ignored);
  if (path == "-") {
    file_ = gzdopen(dup(STDOUT_FILENO), mode);
  } else if (fs::exists(existing) && !fs::is_regular_file(existing)) {
    file_ = gzopen(path.c_str(), mode);
  } else {
    temporary_path_ = fmt::format("{}.{}.part", path, getpid());
    file_ = gzopen(temporary_path_.c_str(), mode);
  }
  if (!file_) error_ = errno;
}

OutputFile::~OutputFile() {
  if (file_) gzclose(file_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

absl::Status OutputFile::Write(const std::string& bytes) {
  if (error_ == 0 && !bytes.empty() && gzwrite(file_, bytes.data(), bytes.size()) == 0)
    error_ = errno;
  return status();
}

absl::Status OutputFile::Finish(const std::string& content, const v1::Notices& found) {
  if (error_ == 0 && gzclose(std::exchange(file_, nullptr)) != Z_OK) error_ = errno;
  if (error_ == 0 && !temporary_path_.empty() &&
      std::rename(temporary_path_.c_str(), path_.c_str()) != 0)
    error_ = errno;
  if (error_ != 0) return status();
  for (const notices::Notice& notice : notices::List(found))
    spdlog::warn("{}", transport::Printable(notice.text));
  if (path_ == "-") return absl::OkStatus();
  return Print(transport::Printable(
                   fmt::format("Wrote {} to {}.", content, notices::WithLabels(path_, found))) +
               "\n");
}

absl::Status OutputFile::status() const {
  if (error_ == 0) return absl::OkStatus();
  return absl::InternalError(fmt::format("cannot write {}: {}", path_, std::strerror(error_)));
}

}  // namespace rankmem::cli
