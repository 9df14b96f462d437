find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

function(rankmem_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  rankmem_executable(${name} SOURCES ${arg_SOURCES} LINK ${arg_LINK} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST)
endfunction()

rankmem_test(aggregator_test
  SOURCES aggregator/scripted_rank.cc aggregator/test_aggregator.cc
          aggregator/categorize/categories_test.cc
          aggregator/ingest/ingestor_test.cc
          aggregator/merge/merge_test.cc
          aggregator/query/queries_test.cc
          aggregator/replay/peaks_test.cc
          aggregator/store/store_test.cc
  LINK rankmem_ingest rankmem_query)

rankmem_test(transport_test
  SOURCES client/relay/relay_test.cc client/ring/ring_test.cc proto/wire_test.cc
  LINK rankmem_relay)

rankmem_test(service_test SOURCES service/text_test.cc LINK rankmem_cli)

if(RANKMEM_CLIENT)
  rankmem_test(probe_test SOURCES client/probe/recorder_test.cc LINK rankmem_recorder)
  if(TARGET rankmem_torch_cuda)
    rankmem_executable(feed_cuda_trace SOURCES client/probe/feed_cuda_trace.cc LINK rankmem_probe)
  endif()
endif()
