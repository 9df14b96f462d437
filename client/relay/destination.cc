#include "client/relay/destination.h"

#include <utility>

#include "proto/wire/recording.h"

namespace rankmem::relay {
namespace {

class Recorder final : public Destination {
 public:
  Recorder(const std::filesystem::path& folder, const v1::Hello& hello, uint64_t first_sequence,
           Tell tell)
      : writer_(folder, hello, first_sequence), tell_(std::move(tell)) {}

  void Send(const v1::Batch& batch) override {
    writer_.Write(batch);
    if (!writer_.status().ok() && !std::exchange(told_, true)) {
      tell_(std::string(writer_.status().message()) +
            "; the recording ends here, and training goes on");
    }
  }

  void Poll() override {}
  void Finish() override {}
  bool has_room() const override { return true; }
  uint64_t unconfirmed_events() const override { return 0; }

 private:
  wire::RecordingWriter writer_;
  Tell tell_;
  bool told_ = false;
};

}  // namespace

std::unique_ptr<Destination> RecordTo(const std::filesystem::path& folder, const v1::Hello& hello,
                                      uint64_t first_sequence, Tell tell) {
  return std::make_unique<Recorder>(folder, hello, first_sequence, std::move(tell));
}

}  // namespace rankmem::relay
