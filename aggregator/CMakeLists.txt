# One library for each stage. None of them links gRPC or libtorch.

rankmem_library(model
  SOURCES model/category.cc model/device.cc model/parts.cc model/site_table.cc
          model/usage_parts.cc model/words.cc
  LINK rankmem_wire absl::flat_hash_map absl::node_hash_set)

rankmem_library(replay
  SOURCES replay/rank_sites.cc replay/repeats.cc replay/replay.cc
  LINK rankmem_model)

rankmem_library(categorize
  SOURCES categorize/categorizer.cc categorize/data_flow.cc categorize/operator_calls.cc
          categorize/site_traits.cc categorize/summarize.cc categorize/usage.cc
  LINK rankmem_model)

rankmem_library(merge
  SOURCES merge/outliers.cc merge/timeline.cc
  LINK rankmem_model)

rankmem_library(store
  SOURCES store/codec.cc store/data_directory.cc store/database.cc store/repeats.cc
          store/retention.cc store/runs.cc store/state_codec.cc store/steps.cc store/streams.cc
  LINK rankmem_model SQLite3::SQLite3 zstd::libzstd_shared)

# Every event passes through these.
foreach(stage model replay categorize store)
  target_compile_options(rankmem_${stage} PRIVATE $<$<CONFIG:Release>:-O3>)
endforeach()

rankmem_library(notices SOURCES notices/notices.cc LINK rankmem_store)

rankmem_library(ingest
  SOURCES ingest/ingestor.cc ingest/journal.cc ingest/live_board.cc ingest/rank_pipeline.cc
  LINK rankmem_categorize rankmem_merge rankmem_notices rankmem_replay rankmem_store)

rankmem_library(query
  SOURCES query/aligned_step.cc query/attribution.cc query/compare_ranks.cc query/compare_runs.cc
          query/event_tree.cc query/explain_peak.cc query/get_heat_map.cc query/get_timeline.cc
          query/get_tree.cc query/lists.cc query/selection.cc
  LINK rankmem_categorize rankmem_merge rankmem_notices rankmem_store)

rankmem_library(diagnose
  SOURCES diagnose/diagnose.cc diagnose/evidence.cc diagnose/findings.cc diagnose/growth.cc
          diagnose/piles.cc diagnose/thresholds.cc diagnose/what_if.cc
          diagnose/problems/foreign_device.cc diagnose/problems/fragmentation.cc
          diagnose/problems/host_growth.cc diagnose/problems/kept_graphs.cc
          diagnose/problems/kept_tensors.cc diagnose/problems/killed.cc
          diagnose/problems/out_of_memory.cc diagnose/problems/rank_imbalance.cc
          diagnose/problems/reference_cycles.cc diagnose/problems/spike.cc
          diagnose/savings/activation_checkpointing.cc diagnose/savings/duplicate_gradient_buckets.cc
          diagnose/savings/idle_memory.cc diagnose/savings/optimizer_peak.cc
          diagnose/savings/replicated_optimizer_state.cc
  LINK rankmem_query)

rankmem_library(import
  SOURCES formats/import/capture.cc formats/import/chrome_trace.cc formats/import/file.cc
          formats/import/import.cc formats/import/inference.cc formats/import/pickle.cc
          formats/import/snapshot.cc formats/import/span_stacks.cc formats/import/timeline.cc
  LINK rankmem_categorize rankmem_replay simdjson::simdjson ZLIB::ZLIB)

rankmem_library(export
  SOURCES formats/export/csv.cc formats/export/export.cc formats/export/history.cc
          formats/export/perfetto.cc formats/export/snapshot.cc formats/export/timeline.cc
  LINK rankmem_query)
