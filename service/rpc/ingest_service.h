#pragma once

#include "aggregator/ingest/ingest_loop.h"
#include "rankmem/v1/ingest.grpc.pb.h"
#include "service/rpc/authenticator.h"

namespace rankmem::rpc {

// Passes the ranks' messages to the loop, which must outlive the server. It needs no thread per
// rank.
class IngestService final
    : public v1::IngestService::WithCallbackMethod_Ingest<v1::IngestService::Service> {
 public:
  IngestService(IngestLoop& loop, const Authenticator& authenticator)
      : loop_(loop), authenticator_(authenticator) {}

  grpc::ServerBidiReactor<v1::IngestRequest, v1::IngestResponse>* Ingest(
      grpc::CallbackServerContext* context) override;
  grpc::Status DeleteRun(grpc::ServerContext* context, const v1::DeleteRunRequest* request,
                         v1::DeleteRunResponse* response) override;

 private:
  IngestLoop& loop_;
  const Authenticator& authenticator_;
};

}  // namespace rankmem::rpc
