#include "service/metrics/endpoint.h"

#include <absl/time/clock.h>
#include <fmt/format.h>

#include "service/metrics/catalogue.h"

namespace rankmem::metrics {
namespace {

class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(const LiveBoard& board) : board_(board) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    return Describe(board_.Read(absl::GetCurrentTimeNanos()));
  }

 private:
  const LiveBoard& board_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Start(const std::string& address,
                                                          const LiveBoard& board,
                                                          const Accepts& accepts) {
  try {
    return std::make_unique<Endpoint>(address, board, accepts);
  } catch (const std::exception& error) {
    return absl::UnavailableError(fmt::format(
        "cannot serve metrics on {}: {}; choose another --metrics-listen", address, error.what()));
  }
}

Endpoint::Endpoint(const std::string& address, const LiveBoard& board, const Accepts& accepts)
    : collector_(std::make_shared<Collector>(board)), exposer_(address) {
  if (accepts) {
    exposer_.RegisterAuth([accepts](const std::string& /*user*/,
                                    const std::string& password) { return accepts(password); },
                          "rankmem");
  }
  exposer_.RegisterCollectable(collector_);
}

}  // namespace rankmem::metrics
