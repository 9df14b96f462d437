rankmem_library(metrics
  SOURCES metrics/catalogue.cc metrics/endpoint.cc metrics/own_usage.cc
  LINK rankmem_live prometheus-cpp::pull)

rankmem_library(rpc_client
  SOURCES rpc/address.cc rpc/ingest_client.cc rpc/query_client.cc rpc/status.cc
  LINK rankmem_channel)

rankmem_library(rpc_server
  SOURCES rpc/authenticator.cc rpc/ingest_service.cc rpc/listener.cc rpc/query_service.cc
  LINK rankmem_diagnose rankmem_export rankmem_ingest rankmem_rpc_client gRPC::grpc++_reflection)

rankmem_library(app
  SOURCES app/background_diagnosis.cc app/data_directory.cc app/server.cc
  LINK rankmem_metrics rankmem_rpc_server rankmem_sqlite absl::synchronization)

rankmem_library(load
  SOURCES load/load.cc load/player.cc load/script.cc
  LINK rankmem_rpc_client absl::random_random)

rankmem_library(cli
  SOURCES cli/child.cc cli/compare.cc cli/delete.cc cli/diagnose.cc cli/diff.cc cli/doctor.cc
          cli/export.cc cli/import.cc cli/local_aggregator.cc cli/output.cc cli/output_file.cc
          cli/peak.cc cli/progress.cc cli/quantities.cc cli/replay.cc cli/report.cc cli/run.cc
          cli/runs.cc cli/screen.cc cli/serve.cc cli/simulation.cc cli/steps.cc cli/store_unsent.cc
          cli/summary.cc cli/table.cc cli/text.cc cli/timeline.cc cli/top.cc cli/top_view.cc cli/trace.cc
          cli/tree.cc cli/usage.cc cli/views.cc
  LINK rankmem_app rankmem_import rankmem_load rankmem_relay rankmem_simulated_job)

rankmem_executable(rankmem SOURCES cli/main.cc LINK rankmem_cli CLI11::CLI11)
target_compile_definitions(rankmem PRIVATE RANKMEM_VERSION="${PROJECT_VERSION}")
