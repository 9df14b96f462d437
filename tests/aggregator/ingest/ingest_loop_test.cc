#include "aggregator/ingest/ingest_loop.h"

#include <thread>

#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using IngestLoopTest = AggregatorTest;

TEST_F(IngestLoopTest, ManyCallersAndAScraperShareItAndEachAnswerIsCommitted) {
  constexpr uint32_t kRanks = 8;
  constexpr uint64_t kSteps = 30;
  std::vector<ScriptedRank> ranks;
  for (uint32_t number = 0; number < kRanks; ++number) {
    ScriptedRank& rank = ranks.emplace_back(number, kRanks);
    for (uint64_t step = 0; step < kSteps; ++step) rank.EndStep();
  }
  IngestLoop loop(history(), *live_, {.max_age_ns = INT64_MAX / 2});
  const auto send = [&](const ScriptedRank& rank) {
    Ingestor::Connection connection;
    v1::IngestRequest request;
    *request.mutable_hello() = rank.hello;
    for (const v1::Batch& batch : rank.batches()) {
      *request.add_batches() = batch;
      const auto answer = loop.Await<v1::IngestResponse>(
          [&](Ingestor& ingestor) { return ingestor.Receive(connection, request, 1); });
      EXPECT_EQ(answer.value().acknowledged(), batch.sequence());
      EXPECT_TRUE(live_->Read(1).at("run").ranks.at(rank.hello.rank()).connected);
      request.Clear();
    }
  };
  std::vector<std::jthread> callers;
  callers.reserve(kRanks);
  for (const ScriptedRank& rank : ranks) callers.emplace_back(send, std::cref(rank));
  callers.clear();

  const auto ranks_stored = OnDisk().OpenReader().value()->ReadRanks(/*attempt=*/1).value();
  EXPECT_THAT(ranks_stored, testing::SizeIs(kRanks));
  EXPECT_THAT(ranks_stored, testing::Each(testing::Field(&history::RankRecord::steps, kSteps)));
}

}  // namespace
}  // namespace rankmem
