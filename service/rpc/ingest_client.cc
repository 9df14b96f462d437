#include "service/rpc/ingest_client.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>

#include "proto/wire/batch.h"
#include "rankmem/v1/ingest.grpc.pb.h"
#include "service/rpc/status.h"

namespace rankmem::rpc {
namespace {

// Counts in `stored` the batches that the aggregator has acknowledged.
absl::Status SendStream(const transport::Target& target, grpc::ClientContext& context,
                        const v1::Hello& hello, std::span<const v1::Batch> batches,
                        std::atomic<size_t>& stored) {
  const auto stub = v1::IngestService::NewStub(transport::Connect(target));
  const auto call = stub->Ingest(&context);

  v1::IngestRequest request;
  v1::IngestResponse response;
  *request.mutable_hello() = hello;
  bool open = call->Write(request) && call->Read(&response);
  for (size_t sent = 0; open && sent < batches.size();) {
    request.Clear();
    for (size_t bytes = 0; sent < batches.size() && wire::AddIfRoom(request, bytes, batches[sent]);)
      ++sent;
    open = call->Write(request) && call->Read(&response);
    if (open) stored = sent;
  }
  call->WritesDone();
  const grpc::Status status = call->Finish();
  if (!status.ok()) return ExplainFailure(target.address, status);
  return open ? absl::OkStatus()
              : absl::DataLossError(target.address + " ended the stream before it was stored");
}

}  // namespace

absl::Status Upload(const transport::Target& target, const v1::Hello& hello,
                    std::span<const v1::Batch> batches,
                    absl::FunctionRef<bool(double done)> progress) {
  constexpr std::chrono::milliseconds kProgressInterval{100};
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() +
                       std::chrono::seconds(120 + batches.size()));
  transport::AddMetadata(context, target, hello.run());
  std::atomic<size_t> stored = 0;
  auto sending = std::async(std::launch::async,
                            [&] { return SendStream(target, context, hello, batches, stored); });
  while (progress(static_cast<double>(stored) /
                  static_cast<double>(std::max<size_t>(batches.size(), 1)))) {
    if (sending.wait_for(kProgressInterval) == std::future_status::ready) return sending.get();
  }
  context.TryCancel();
  return sending.get().ok() ? absl::OkStatus() : absl::CancelledError("the upload was given up");
}

absl::Status CheckAccess(const transport::Target& target, std::chrono::seconds patience) {
  const auto stub = v1::IngestService::NewStub(transport::Connect(target));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + patience);
  transport::AddMetadata(context, target, "");
  const auto call = stub->Ingest(&context);
  call->WritesDone();
  return ExplainFailure(target.address, call->Finish());
}

absl::StatusOr<v1::DeleteRunResponse> DeleteRun(const transport::Target& target,
                                                const std::string& run) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(10));
  transport::AddMetadata(context, target, run);
  v1::DeleteRunRequest request;
  request.set_run(run);
  v1::DeleteRunResponse response;
  const grpc::Status status = v1::IngestService::NewStub(transport::Connect(target))
                                  ->DeleteRun(&context, request, &response);
  if (!status.ok()) return ExplainFailure(target.address, status);
  return response;
}

}  // namespace rankmem::rpc
