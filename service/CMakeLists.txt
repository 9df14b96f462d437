rankmem_library(metrics
  SOURCES metrics/catalogue.cc metrics/endpoint.cc metrics/vitals.cc metrics/watcher.cc
  LINK rankmem_diagnose rankmem_ingest prometheus-cpp::pull absl::time)

rankmem_library(ingest_loop SOURCES rpc/ingest_loop.cc LINK rankmem_ingest absl::time spdlog::spdlog)

rankmem_library(rpc
  SOURCES rpc/address.cc rpc/gate.cc rpc/ingest_client.cc rpc/ingest_service.cc rpc/query_client.cc
          rpc/query_service.cc rpc/server.cc rpc/status.cc
  LINK rankmem_channel rankmem_export rankmem_ingest_loop rankmem_metrics gRPC::grpc++_reflection)

rankmem_library(load SOURCES load/load.cc load/player.cc load/script.cc LINK rankmem_rpc absl::random_random)

rankmem_library(cli
  SOURCES cli/child.cc cli/compare.cc cli/delete.cc cli/diagnose.cc cli/diff.cc cli/doctor.cc
          cli/export.cc cli/import.cc cli/local_aggregator.cc cli/output.cc cli/output_file.cc
          cli/peak.cc cli/progress.cc cli/quantities.cc cli/replay.cc cli/report.cc cli/run.cc
          cli/runs.cc cli/screen.cc cli/serve.cc cli/simulation.cc cli/steps.cc cli/store_unsent.cc
          cli/summary.cc cli/table.cc cli/text.cc cli/timeline.cc cli/top.cc cli/top_view.cc cli/trace.cc
          cli/tree.cc cli/usage.cc cli/views.cc
  LINK rankmem_import rankmem_load rankmem_relay rankmem_simulated_job)

rankmem_executable(rankmem SOURCES cli/main.cc LINK rankmem_cli CLI11::CLI11)
if(RANKMEM_SIMULATOR)
  add_dependencies(rankmem simulator)
endif()
target_compile_definitions(rankmem PRIVATE RANKMEM_VERSION="${PROJECT_VERSION}")
