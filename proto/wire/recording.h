// A recording is one rank's stream in a file:
//
//   8 bytes   89 'R' 'A' 'N' 'K' 'M' 'E' 'M'
//   4 bytes   the format's version
//   frames    4 bytes of length, 4 of CRC-32, and a v1::IngestRequest: a Hello, then the batches
//
// Numbers are little-endian. There is no index and no trailer, so a file that is cut off is good up
// to its last whole frame, and one can only be read from its start.
//
// A relay owns its RecordingWriter, which is not thread-safe. Any thread may read a recording.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::wire {

inline constexpr std::string_view kRecordingMagic = "\x89RANKMEM";
inline constexpr uint32_t kRecordingVersion = 1;
inline constexpr uint64_t kMaxRecordingBytes = 4'000'000'000;

class RecordingWriter {
 public:
  // Makes a new file in `folder`, and the folder too. A stream's files sort in the order of their
  // batches.
  RecordingWriter(const std::filesystem::path& folder, const v1::Hello& hello,
                  uint64_t first_sequence);
  RecordingWriter(const RecordingWriter&) = delete;
  RecordingWriter& operator=(const RecordingWriter&) = delete;
  ~RecordingWriter();

  // After a failure, the file ends with the batch before and takes no more.
  void Write(const v1::Batch& batch);
  const std::filesystem::path& path() const { return path_; }
  const absl::Status& status() const { return status_; }

 private:
  void Append(const std::string& bytes);
  void Fail(const char* cause);

  std::filesystem::path path_;
  int fd_ = -1;
  uint64_t size_ = 0;
  absl::Status status_;
};

struct Recording {
  v1::Hello hello;
  std::vector<v1::Batch> batches;
  bool cut_off = false;  // The file ends in the middle of a frame.
};

// Returns a recording's Hello, without reading the rest of the file.
absl::StatusOr<v1::Hello> ReadHello(const std::filesystem::path& file);

// Precondition: `content` begins with kRecordingMagic. Errors do not include the file's path.
absl::StatusOr<Recording> ReadRecording(std::string_view content);

}  // namespace rankmem::wire
