#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>

#include "aggregator/model/status_macros.h"
#include "service/cli/output.h"

namespace rankmem::cli {
namespace {

namespace fs = std::filesystem;

// A file that takes its name only once it is whole, and is gzipped if that ends in .gz. `-` is
// standard output, and a pipe or a device is written as it is.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path) : path_(path) {
    const char* mode = path.ends_with(".gz") ? "wb" : "wbT";
    std::error_code ignored;
    const fs::file_status existing = fs::symlink_status(path, ignored);
    if (path == "-") {
      file_ = gzdopen(dup(STDOUT_FILENO), mode);
    } else if (fs::exists(existing) && !fs::is_regular_file(existing)) {
      file_ = gzopen(path.c_str(), mode);
    } else {
      draft_ = fmt::format("{}.{}.part", path, getpid());
      file_ = gzopen(draft_.c_str(), mode);
    }
    if (!file_) error_ = errno;
  }

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  ~OutputFile() {
    if (file_) gzclose(file_);
    if (!draft_.empty()) unlink(draft_.c_str());
  }

  absl::Status Write(const std::string& bytes) {
    if (error_ == 0 && !bytes.empty() && gzwrite(file_, bytes.data(), bytes.size()) == 0)
      error_ = errno;
    return status();
  }

  absl::Status Finish() {
    if (error_ == 0 && gzclose(std::exchange(file_, nullptr)) != Z_OK) error_ = errno;
    if (error_ == 0 && !draft_.empty() && std::rename(draft_.c_str(), path_.c_str()) != 0)
      error_ = errno;
    return status();
  }

 private:
  absl::Status status() const {
    if (error_ == 0) return absl::OkStatus();
    return absl::InternalError(fmt::format("cannot write {}: {}", path_, std::strerror(error_)));
  }

  std::string path_;
  std::string draft_;
  gzFile file_ = nullptr;
  int error_ = 0;
};

}  // namespace

absl::Status Export(const Query& query, const std::string& format, const std::string& path) {
  auto request = RequestFor<v1::ExportRunRequest>(query);
  request.set_format(format);
  OutputFile file(path);
  std::string content;
  RANKMEM_RETURN_IF_ERROR(
      Connect(query.source).Export(request, [&](const v1::ExportRunResponse& piece) {
        content = piece.content();
        return file.Write(piece.data());
      }));
  RANKMEM_RETURN_IF_ERROR(file.Finish());
  if (path == "-") return absl::OkStatus();
  return Print(wire::Printable(fmt::format("Wrote {} to {}.", content, path)) + "\n");
}

}  // namespace rankmem::cli
