#include "aggregator/formats/import/file.h"

#include <fmt/format.h>
#include <simdjson.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <vector>

#include "proto/wire/protocol.h"

namespace rankmem::import {

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, const Progress& progress,
                                     uint64_t max_bytes) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) return absl::NotFoundError(std::strerror(errno));
  std::error_code no_size;  // a pipe has none
  const uint64_t size = std::filesystem::file_size(path, no_size);

  std::string content;
  if (!no_size && size <= max_bytes) content.reserve(size + simdjson::SIMDJSON_PADDING);
  std::vector<char> piece(size_t{1} << 20U);
  for (int count = 0; (count = gzread(file.get(), piece.data(), piece.size())) > 0;) {
    if (content.size() + count > max_bytes) {
      return absl::InvalidArgumentError(
          fmt::format("the file's content is larger than the limit of {} bytes", max_bytes));
    }
    content.append(piece.data(), count);
    if (!no_size && size > 0)
      progress(static_cast<double>(gzoffset(file.get())) / static_cast<double>(size));
  }
  const int system_error = errno;
  int error = Z_OK;
  gzerror(file.get(), &error);
  if (error == Z_OK) return content;
  if (error == Z_ERRNO) return absl::InvalidArgumentError(std::strerror(system_error));
  return absl::InvalidArgumentError(error == Z_BUF_ERROR ? "the gzip file is truncated"
                                                         : "the gzip file is damaged");
}

absl::Status PrepareJson(std::string& text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    char& c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
      if (static_cast<unsigned char>(c) < ' ') c = ' ';  // the profiler does not escape names
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxNesting) return absl::InvalidArgumentError(kTooDeep);
    } else if ((c == ']' || c == '}') && --depth == 0) {
      if (text.find_first_not_of(" \t\r\n", i + 1) == std::string::npos) break;
      return absl::InvalidArgumentError(
          fmt::format("the file has more text after its JSON ends at byte {}", i));
    }
  }
  if (depth > 0) return absl::InvalidArgumentError("the file's JSON is truncated");
  if (!simdjson::validate_utf8(text.data(), text.size())) text = wire::ValidUtf8(text);
  text.reserve(text.size() + simdjson::SIMDJSON_PADDING);
  return absl::OkStatus();
}

}  // namespace rankmem::import
