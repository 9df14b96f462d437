#include "service/rpc/upload.h"

#include <chrono>

#include "proto/wire/channel.h"
#include "proto/wire/protocol.h"
#include "rankmem/v1/ingest.grpc.pb.h"
#include "service/rpc/status.h"

namespace rankmem::rpc {

absl::Status Upload(const std::string& address, const v1::Hello& hello,
                    std::span<const v1::Batch> batches,
                    absl::FunctionRef<void(double done)> progress) {
  const auto stub = v1::IngestService::NewStub(wire::Connect(address));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() +
                       std::chrono::seconds(120 + batches.size()));
  context.AddMetadata(wire::kRunMetadataKey, wire::PercentEncode(hello.run()));
  const auto call = stub->Ingest(&context);

  v1::IngestRequest request;
  v1::IngestResponse response;
  *request.mutable_hello() = hello;
  bool open = call->Write(request) && call->Read(&response);
  for (size_t i = 0; open && i < batches.size(); ++i) {
    *request.mutable_batch() = batches[i];
    open = call->Write(request) && call->Read(&response);
    progress(static_cast<double>(i + 1) / static_cast<double>(batches.size()));
  }
  call->WritesDone();
  const grpc::Status status = call->Finish();
  if (!status.ok()) return ExplainFailure(address, status);
  return open ? absl::OkStatus()
              : absl::DataLossError(address + " ended the stream before it was stored");
}

}  // namespace rankmem::rpc
