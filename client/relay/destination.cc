#include "client/relay/destination.h"

#include <utility>

#include "proto/wire/recording.h"

namespace rankmem::relay {
namespace {

class RecordingDestination final : public Destination {
 public:
  RecordingDestination(const std::filesystem::path& folder, const v1::Hello& hello,
                       uint64_t first_sequence, WarningSink warn)
      : writer_(folder, hello, first_sequence), warn_(std::move(warn)) {}

  void Send(const v1::Batch& batch) override {
    writer_.Write(batch);
    if (!writer_.status().ok() && !std::exchange(warned_, true)) {
      warn_(std::string(writer_.status().message()) +
            ". Training goes on, but this rank's later steps will be missing from the recording");
    }
  }

  void Poll() override {}
  void Finish() override {}
  bool has_room() const override { return true; }
  uint64_t unacknowledged_events() const override { return 0; }

 private:
  wire::RecordingWriter writer_;
  WarningSink warn_;
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<Destination> RecordTo(const std::filesystem::path& folder, const v1::Hello& hello,
                                      uint64_t first_sequence, WarningSink warn) {
  return std::make_unique<RecordingDestination>(folder, hello, first_sequence, std::move(warn));
}

}  // namespace rankmem::relay
