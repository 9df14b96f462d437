#include "service/metrics/endpoint.h"

#include <fmt/format.h>

#include <utility>

namespace rankmem::metrics {
namespace {

class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(Endpoint::Collect collect) : collect_(std::move(collect)) {}

  std::vector<prometheus::MetricFamily> Collect() const override { return collect_(); }

 private:
  Endpoint::Collect collect_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Start(const std::string& address,
                                                          const Collect& collect,
                                                          const Accepts& accepts) {
  try {
    return std::make_unique<Endpoint>(address, collect, accepts);
  } catch (const std::exception& error) {
    return absl::UnavailableError(fmt::format(
        "cannot serve metrics on {}: {}; choose another --metrics-listen", address, error.what()));
  }
}

Endpoint::Endpoint(const std::string& address, const Collect& collect, const Accepts& accepts)
    : collector_(std::make_shared<Collector>(collect)), exposer_(address) {
  if (accepts) {
    exposer_.RegisterAuth([accepts](const std::string& /*user*/,
                                    const std::string& password) { return accepts(password); },
                          "rankmem");
  }
  exposer_.RegisterCollectable(collector_);
}

}  // namespace rankmem::metrics
