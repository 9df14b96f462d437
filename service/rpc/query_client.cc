#include "service/rpc/query_client.h"

#include <chrono>

namespace rankmem::rpc {

constexpr std::chrono::hours kExportDeadline{6};

QueryClient::QueryClient(std::string aggregator_address) {
  const auto security = transport::ClientSecurity::FromEnvironment(transport::Purpose::kQuery);
  unusable_ = security.status();
  target_ = {std::move(aggregator_address), security.value_or(transport::ClientSecurity{})};
  stub_ = v1::QueryService::NewStub(transport::Connect(target_));
}

QueryClient::QueryClient(std::string name, const std::shared_ptr<grpc::Channel>& channel,
                         std::shared_ptr<void> server)
    : target_{std::move(name)},
      server_(std::move(server)),
      stub_(v1::QueryService::NewStub(channel)) {}

void QueryClient::Prepare(grpc::ClientContext& context, const std::string& run,
                          std::chrono::seconds patience) const {
  context.set_deadline(std::chrono::system_clock::now() + patience);
  transport::AddMetadata(context, target_, run);
}

absl::Status QueryClient::Export(
    const v1::ExportRunRequest& request,
    absl::FunctionRef<absl::Status(const v1::ExportRunResponse&)> take) {
  if (!unusable_.ok()) return unusable_;
  grpc::ClientContext context;
  Prepare(context, request.run(), kExportDeadline);
  const auto reader = stub_->ExportRun(&context, request);
  absl::Status taken;
  for (v1::ExportRunResponse piece; taken.ok() && reader->Read(&piece);) taken = take(piece);
  if (!taken.ok()) context.TryCancel();
  const grpc::Status status = reader->Finish();
  return taken.ok() ? ExplainFailure(target_.address, status) : taken;
}

}  // namespace rankmem::rpc
