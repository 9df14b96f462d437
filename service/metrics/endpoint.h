#pragma once

#include <absl/status/statusor.h>
#include <prometheus/collectable.h>
#include <prometheus/exposer.h>

#include <functional>
#include <memory>
#include <string>

#include "aggregator/ingest/live_board.h"
#include "service/metrics/catalogue.h"

namespace rankmem::metrics {

// Serves /metrics over HTTP for as long as it lives. Each scrape builds its series from the board.
class Endpoint {
 public:
  // Judges the password of HTTP's basic authentication. If it is empty, none is asked for.
  using Accepts = std::function<bool(const std::string&)>;

  // `address` is HOST:PORT. The board must outlive the endpoint.
  static absl::StatusOr<std::unique_ptr<Endpoint>> Start(const std::string& address,
                                                         const LiveBoard& board, Limits limits,
                                                         const Accepts& accepts);

  Endpoint(const std::string& address, const LiveBoard& board, Limits limits,
           const Accepts& accepts);  // throws

  int port() const { return exposer_.GetListeningPorts().at(0); }

 private:
  std::shared_ptr<prometheus::Collectable> collector_;
  prometheus::Exposer exposer_;
};

}  // namespace rankmem::metrics
