#include "aggregator/ingest/ingest_loop.h"

#include <thread>

#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using IngestLoopTest = AggregatorTest;

absl::StatusOr<v1::IngestResponse> ReceiveAndCommit(IngestLoop& loop,
                                                    Ingestor::Connection& connection,
                                                    const Ingestor::Request& request) {
  const auto reply = std::make_shared<std::promise<absl::StatusOr<v1::IngestResponse>>>();
  loop.Post("run", [&, reply](Ingestor& ingestor) {
    ingestor.Receive(connection, request, 1, [&, reply](const auto& response) {
      loop.AfterCommit([reply, response](const absl::Status& committed) {
        reply->set_value(committed.ok() ? response : committed);
      });
    });
  });
  return reply->get_future().get();
}

TEST_F(IngestLoopTest, ManyCallersAndAScraperShareItAndEachAnswerIsCommitted) {
  constexpr uint32_t kRanks = 8;
  constexpr uint64_t kSteps = 30;
  std::vector<ScriptedRank> ranks;
  for (uint32_t number = 0; number < kRanks; ++number) {
    ScriptedRank& rank = ranks.emplace_back(number, kRanks);
    for (uint64_t step = 0; step < kSteps; ++step) {
      // The run's sites grow while other ranks read them.
      rank.Free(rank.Allocate(1, rank.Line("train.py", kRanks * step + number)));
      rank.EndStep();
    }
  }
  IngestLoop loop(history(), *live_, {.max_age_ns = INT64_MAX / 2}, /*threads_per_run=*/3);
  const auto send = [&](const ScriptedRank& rank) {
    Ingestor::Connection connection;
    v1::IngestRequest request;
    *request.mutable_hello() = rank.hello;
    for (const v1::Batch& batch : rank.batches()) {
      *request.add_batches() = batch;
      const auto answer = ReceiveAndCommit(loop, connection, Unparsed(request));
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
