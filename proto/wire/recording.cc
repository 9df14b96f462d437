#include "proto/wire/recording.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "proto/wire/little_endian.h"

namespace rankmem::wire {
namespace {

constexpr size_t kNumberBytes = 4;

std::string Encode(uint32_t number) { return ToLittleEndian(number, kNumberBytes); }

uint32_t Decode(std::string_view bytes) { return FromLittleEndian(bytes.substr(0, kNumberBytes)); }

uint32_t Checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string Frame(const v1::IngestRequest& request) {
  const std::string payload = request.SerializeAsString();
  return Encode(payload.size()) + Encode(Checksum(payload)) + payload;
}

}  // namespace

RecordingWriter::RecordingWriter(const std::filesystem::path& folder, const v1::Hello& hello,
                                 uint64_t first_sequence)
    : path_(folder / fmt::format("rank{}-{:016x}-{:010}.rankmem", hello.rank(), hello.stream_id(),
                                 first_sequence)) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  fd_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (fd_ < 0) Fail(error ? error.message().c_str() : std::strerror(errno));
  v1::IngestRequest request;
  *request.mutable_hello() = hello;
  Append(std::string(kRecordingMagic) + Encode(kRecordingVersion) + Frame(request));
}

RecordingWriter::~RecordingWriter() {
  if (fd_ < 0) return;
  close(fd_);
  if (size_ == 0) unlink(path_.c_str());
}

void RecordingWriter::Write(const v1::Batch& batch) {
  v1::IngestRequest request;
  *request.add_batches() = batch;
  Append(Frame(request));
}

void RecordingWriter::Append(const std::string& bytes) {
  if (status_.ok() && size_ + bytes.size() > kMaxRecordingBytes)
    Fail("a recording is limited to 4 GB");
  for (size_t done = 0; status_.ok() && done < bytes.size();) {
    const ssize_t count = write(fd_, bytes.data() + done, bytes.size() - done);
    if (count >= 0) {
      done += count;
    } else if (errno != EINTR) {
      Fail(std::strerror(errno));
      std::ignore = ftruncate(fd_, static_cast<off_t>(size_));
    }
  }
  if (status_.ok()) size_ += bytes.size();
}

void RecordingWriter::Fail(const char* cause) {
  status_ = absl::ResourceExhaustedError(fmt::format("cannot write {}: {}", path_.string(), cause));
}

absl::StatusOr<v1::Hello> ReadHello(const std::filesystem::path& file) {
  constexpr size_t kFrameStart = kRecordingMagic.size() + kNumberBytes;
  constexpr size_t kPayloadStart = kFrameStart + 2 * kNumberBytes;
  constexpr size_t kBytesToRead = size_t{128} << 10U;  // twice what a Hello can have
  std::string start(kBytesToRead, '\0');
  std::ifstream stream(file, std::ios::binary);
  start.resize(stream.read(start.data(), kBytesToRead).gcount());
  v1::IngestRequest request;
  if (start.size() > kPayloadStart && start.starts_with(kRecordingMagic) &&
      request.ParseFromString(start.substr(kPayloadStart, Decode(start.substr(kFrameStart)))) &&
      request.has_hello())
    return request.hello();
  return absl::InvalidArgumentError(
      fmt::format("{} is missing, or is not a recording", file.string()));
}

absl::StatusOr<Recording> ReadRecording(std::string_view content) {
  size_t position = kRecordingMagic.size() + kNumberBytes;
  if (content.size() < position) return absl::InvalidArgumentError("the recording is truncated");
  if (const uint32_t version = Decode(content.substr(kRecordingMagic.size()));
      version > kRecordingVersion) {
    return absl::FailedPreconditionError(
        fmt::format("the recording has format version {}, and this rankmem reads only up to "
                    "version {}; upgrade rankmem",
                    version, kRecordingVersion));
  }
  Recording recording;
  for (bool first = true; position < content.size(); first = false) {
    const std::string_view rest = content.substr(position);
    recording.cut_off =
        rest.size() < 2 * kNumberBytes || Decode(rest) > rest.size() - 2 * kNumberBytes;
    if (recording.cut_off) break;
    const std::string_view payload = rest.substr(2 * kNumberBytes, Decode(rest));
    v1::IngestRequest request;
    const bool sound = Checksum(payload) == Decode(rest.substr(kNumberBytes)) &&
                       payload.size() <= INT32_MAX &&
                       request.ParseFromArray(payload.data(), static_cast<int>(payload.size())) &&
                       request.has_hello() == first;
    if (!sound)
      return absl::InvalidArgumentError(
          fmt::format("the recording is damaged at byte {}", position));
    if (first) recording.hello = request.hello();
    for (v1::Batch& batch : *request.mutable_batches())
      recording.batches.push_back(std::move(batch));
    position += 2 * kNumberBytes + payload.size();
  }
  if (recording.batches.empty())
    return absl::InvalidArgumentError("the recording is truncated before its first events");
  return recording;
}

}  // namespace rankmem::wire
