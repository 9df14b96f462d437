// Endpoint is the HTTP server from which Prometheus scrapes /metrics. The Server owns it. It serves
// on threads of its own, from its construction to its destruction.
#pragma once

#include <absl/status/statusor.h>
#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace rankmem::metrics {

class Endpoint {
 public:
  // Builds the series of one scrape, on any thread.
  using Collect = std::function<std::vector<prometheus::MetricFamily>()>;
  // Judges the password of HTTP's basic authentication. If it is empty, none is asked for.
  using Accepts = std::function<bool(const std::string&)>;

  // `address` is HOST:PORT.
  static absl::StatusOr<std::unique_ptr<Endpoint>> Start(const std::string& address,
                                                         const Collect& collect,
                                                         const Accepts& accepts);

  Endpoint(const std::string& address, const Collect& collect,
           const Accepts& accepts);  // throws

  int port() const { return exposer_.GetListeningPorts().at(0); }

 private:
  std::shared_ptr<prometheus::Collectable> collector_;
  prometheus::Exposer exposer_;
};

}  // namespace rankmem::metrics
