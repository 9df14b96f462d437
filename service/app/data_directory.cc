#include "service/app/data_directory.h"

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "aggregator/history/sqlite/sqlite_history.h"
#include "service/rpc/query_service.h"

namespace rankmem::app {

std::string FindWriter(const std::filesystem::path& directory) {
  return history::sqlite::SqliteHistory(directory).FindWriter();
}

rpc::QueryClient QueryClientFor(const std::filesystem::path& directory) {
  struct LocalService {
    explicit LocalService(const std::filesystem::path& directory) : history(directory) {}

    history::sqlite::SqliteHistory history;
    rpc::QueryService queries{history, nullptr, rpc::Authenticator()};
    std::unique_ptr<grpc::Server> server =
        grpc::ServerBuilder().RegisterService(&queries).BuildAndStart();
  };
  const auto service = std::make_shared<LocalService>(directory);
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  return {directory, service->server->InProcessChannel(arguments), service};
}

}  // namespace rankmem::app
