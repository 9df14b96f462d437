#include "tests/aggregator/test_aggregator.h"

#include <cstdlib>

#include "aggregator/model/status_macros.h"

namespace rankmem {

AggregatorTest::AggregatorTest() {
  std::string name = std::filesystem::temp_directory_path() / "rankmem-test-XXXXXX";
  directory_ = mkdtemp(name.data());
  Restart();
}

AggregatorTest::~AggregatorTest() {
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

void AggregatorTest::Restart() {
  RestartWithoutRecovery();
  ingestor_->Recover(now_ns_);
  EXPECT_TRUE(ingestor_->Commit(now_ns_).ok());
}

void AggregatorTest::RestartWithoutRecovery() {
  ingestor_.reset();
  store_.reset();
  store_ = store::WritableStore::Open(directory_).value();
  board_ = std::make_unique<LiveBoard>();
  ingestor_ = std::make_unique<Ingestor>(db(), *board_, retention_);
}

absl::StatusOr<v1::IngestResponse> AggregatorTest::Deliver(Ingestor::Link& link,
                                                           const v1::IngestRequest& request) {
  absl::StatusOr<v1::IngestResponse> response = ingestor_->Receive(link, request, now_ns_);
  RANKMEM_RETURN_IF_ERROR(ingestor_->Commit(now_ns_));
  return response;
}

absl::StatusOr<v1::IngestResponse> AggregatorTest::Greet(Ingestor::Link& link,
                                                         const v1::Hello& hello) {
  v1::IngestRequest request;
  *request.mutable_hello() = hello;
  return Deliver(link, request);
}

absl::StatusOr<v1::IngestResponse> AggregatorTest::Send(Ingestor::Link& link,
                                                        const v1::Batch& batch) {
  v1::IngestRequest request;
  *request.add_batches() = batch;
  return Deliver(link, request);
}

absl::Status AggregatorTest::TryToPlay(ScriptedRank& rank) {
  rank.Cut();
  Ingestor::Link link;
  absl::Status status = Greet(link, rank.hello).status();
  for (const v1::Batch& batch : rank.batches()) {
    if (status.ok()) status = Send(link, batch).status();
  }
  ingestor_->Disconnect(link, now_ns_);
  status.Update(ingestor_->Commit(now_ns_));
  return status;
}

std::vector<v1::Step> AggregatorTest::Steps() {
  const v1::ListStepsResponse response =
      query::ListSteps(db(), AboutTheRun<v1::ListStepsRequest>()).value();
  return {response.steps().begin(), response.steps().end()};
}

}  // namespace rankmem
