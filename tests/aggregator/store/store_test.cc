#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using StoreTest = AggregatorTest;
using absl::StatusCode;

TEST_F(StoreTest, HistoryOutlivesTheAggregator) {
  ScriptedRank rank;
  rank.Allocate(10, rank.Line("it's; DROP TABLE sites.py", 3));
  Play(rank);
  Restart();
  const auto peak = query::ExplainPeak(db(), AboutTheRun<v1::ExplainPeakRequest>()).value();
  EXPECT_EQ(peak.sites(0).file(), "it's; DROP TABLE sites.py");
  EXPECT_EQ(peak.sites(0).bytes(), 10);
}

TEST_F(StoreTest, ADirectoryHasOneWriterWhomOthersCanFind) {
  ASSERT_TRUE(store_->Advertise("127.0.0.1:1").ok());
  EXPECT_THAT(store::WritableStore::Open(directory_).status(),
              Fails(StatusCode::kAlreadyExists, "127.0.0.1:1"));
  ingestor_.reset();
  store_.reset();
  EXPECT_EQ(store::FindWriter(directory_), "");
}

TEST_F(StoreTest, ASnapshotDoesNotSeeLaterWrites) {
  store::Database snapshot = store::OpenSnapshot(directory_).value();
  ScriptedRank rank;
  Play(rank);
  EXPECT_EQ(query::ListRuns(snapshot, {}).value().runs_size(), 0);
  EXPECT_EQ(query::ListRuns(db(), {}).value().runs_size(), 1);
}

TEST_F(StoreTest, ANewerVersionIsRefused) {
  ASSERT_TRUE(db().Script("PRAGMA user_version = 999").ok());
  EXPECT_THAT(store::OpenSnapshot(directory_).status(),
              Fails(StatusCode::kFailedPrecondition, "upgrade rankmem"));
}

TEST_F(StoreTest, DamagedDetailIsAnErrorAndNotAWrongFigure) {
  ScriptedRank rank;
  rank.Allocate(10);
  Play(rank);
  ASSERT_TRUE(db().Script("UPDATE peaks SET parts = substr(parts, 1, length(parts) - 1)").ok());
  EXPECT_THAT(query::ExplainPeak(db(), AboutTheRun<v1::ExplainPeakRequest>()).status(),
              Fails(StatusCode::kDataLoss, "damaged"));
}

}  // namespace
}  // namespace rankmem
