#pragma once

#include "rankmem/v1/ingest.grpc.pb.h"
#include "service/rpc/ingest_loop.h"

namespace rankmem::rpc {

// Passes the ranks' messages to the loop, which must outlive the server. It needs no thread per
// rank.
class IngestService final : public v1::IngestService::CallbackService {
 public:
  explicit IngestService(IngestLoop& loop) : loop_(loop) {}

  grpc::ServerBidiReactor<v1::IngestRequest, v1::IngestResponse>* Ingest(
      grpc::CallbackServerContext* context) override;

 private:
  IngestLoop& loop_;
};

}  // namespace rankmem::rpc
