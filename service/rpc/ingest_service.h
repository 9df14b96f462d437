#pragma once

#include "rankmem/v1/ingest.grpc.pb.h"
#include "service/rpc/gate.h"
#include "service/rpc/ingest_loop.h"

namespace rankmem::rpc {

// Passes the ranks' messages to the loop, which must outlive the server. It needs no thread per
// rank.
class IngestService final
    : public v1::IngestService::WithCallbackMethod_Ingest<v1::IngestService::Service> {
 public:
  IngestService(IngestLoop& loop, const Gate& gate) : loop_(loop), gate_(gate) {}

  grpc::ServerBidiReactor<v1::IngestRequest, v1::IngestResponse>* Ingest(
      grpc::CallbackServerContext* context) override;
  grpc::Status DeleteRun(grpc::ServerContext* context, const v1::DeleteRunRequest* request,
                         v1::DeleteRunResponse* response) override;

 private:
  IngestLoop& loop_;
  const Gate& gate_;
};

}  // namespace rankmem::rpc
