// IngestService is the gRPC service to which ranks send their batches. It passes each message to
// the IngestLoop, and answers when the loop has committed it.
//
// The Server owns it, and gRPC's threads call it. A connected rank takes no thread of its own. The
// loop and the authenticator must outlive the gRPC server.
#pragma once

#include "aggregator/ingest/ingest_loop.h"
#include "rankmem/v1/ingest.grpc.pb.h"
#include "service/rpc/authenticator.h"

namespace rankmem::rpc {

class IngestService final
    : public v1::IngestService::WithRawCallbackMethod_Ingest<v1::IngestService::Service> {
 public:
  IngestService(IngestLoop& loop, const Authenticator& authenticator)
      : loop_(loop), authenticator_(authenticator) {}

  grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* Ingest(
      grpc::CallbackServerContext* context) override;
  grpc::Status DeleteRun(grpc::ServerContext* context, const v1::DeleteRunRequest* request,
                         v1::DeleteRunResponse* response) override;

 private:
  IngestLoop& loop_;
  const Authenticator& authenticator_;
};

}  // namespace rankmem::rpc
