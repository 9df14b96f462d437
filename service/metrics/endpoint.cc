#include "service/metrics/endpoint.h"

#include <absl/time/clock.h>
#include <fmt/format.h>

#include "service/metrics/catalogue.h"

namespace rankmem::metrics {
namespace {

class Collector final : public prometheus::Collectable {
 public:
  Collector(const LiveBoard& board, Limits limits) : board_(board), limits_(limits) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    return Describe(board_.Read(absl::GetCurrentTimeNanos()), limits_);
  }

 private:
  const LiveBoard& board_;
  Limits limits_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Start(const std::string& address,
                                                          const LiveBoard& board, Limits limits,
                                                          const Accepts& accepts) {
  try {
    return std::make_unique<Endpoint>(address, board, limits, accepts);
  } catch (const std::exception& error) {
    return absl::UnavailableError(fmt::format(
        "cannot serve metrics on {}: {}; choose another --metrics-listen", address, error.what()));
  }
}

Endpoint::Endpoint(const std::string& address, const LiveBoard& board, Limits limits,
                   const Accepts& accepts)
    : collector_(std::make_shared<Collector>(board, limits)), exposer_(address) {
  if (accepts) {
    exposer_.RegisterAuth([accepts](const std::string& /*user*/,
                                    const std::string& password) { return accepts(password); },
                          "rankmem");
  }
  exposer_.RegisterCollectable(collector_);
}

}  // namespace rankmem::metrics
