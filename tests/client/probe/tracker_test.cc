// Tests the whole core, from a hook's call to the ring, with fakes in place of torch and Python.

#include "client/probe/core/tracker.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

namespace rankmem::probe {
namespace {

using ring::FrameKind;
using ring::Kind;
using testing::ElementsAre;

struct FakeLibtorch final : Libtorch {
  BackwardPosition PositionInBackward() const override {
    return node ? BackwardPosition{.pass = 0, .node = this} : BackwardPosition{};
  }
  NodeFacts DescribeNode() const override { return {.number = node}; }
  std::string NodeName() const override { return "MulBackward0"; }
  bool IsRunning(const void* /*node*/) const override { return node_is_running; }
  bool FollowPass(Tracker& /*tracker*/) override {
    ++times_followed;
    return true;
  }
  bool InOperator() const override { return false; }
  bool GradModeIsOn() const override { return !node; }
  uint64_t ThreadId() const override { return 1; }
  uint64_t NextSequence() const override { return nodes_made; }
  void SetOperatorDetail(OperatorDetail wanted) override { detail = wanted; }

  std::optional<NodeNumber> node;
  bool node_is_running = true;
  int times_followed = 0;
  uint64_t nodes_made = 0;
  OperatorDetail detail = OperatorDetail::kNone;
};

// The stack is one frame of `train` in train.py, or is empty while `line` is 0.
struct FakeInterpreter final : Interpreter {
  uint64_t Instruction() const override { return line; }
  Summary Summarize(const FrameSites& /*sites*/) const override {
    return {.hash = line, .instruction = line};
  }
  std::vector<uint64_t> FrameIds() const override { return {}; }
  std::vector<Frame> Frames() const override {
    if (line == 0) return {};
    return {{.function = "train", .file = "train.py", .line = line}};
  }
  std::string_view ClassName(const void* /*object*/) const override { return ""; }
  void RequestScan(ScanExtent /*extent*/) const override {}
  void RequestCensus() const override {}

  uint32_t line = 1;
};

class TrackerTest : public testing::Test {
 protected:
  void Allocate(size_t index, uint64_t bytes) {
    tracker_.Allocate(thread_, {&memory_.at(index), bytes});
  }
  void Free(size_t index) { tracker_.Free(thread_, &memory_.at(index)); }

  std::vector<ring::SiteId> SitesOf(Kind kind) const {
    std::vector<ring::SiteId> sites;
    for (const ring::Record& record : ring_->Peek()) {
      if (record.kind == kind) sites.push_back(record.site);
    }
    return sites;
  }

  ring::SiteId SiteOfLine(uint32_t line) {
    return dictionary_.Site(
        {.name = dictionary_.Text("train"), .file = dictionary_.Text("train.py"), .line = line});
  }

  std::array<char, 8> memory_{};
  FakeLibtorch libtorch_;
  FakeInterpreter python_;
  std::unique_ptr<ring::Ring> ring_ = ring::Ring::Create(1024);
  Tracker tracker_{*ring_, libtorch_, &python_};
  Dictionary& dictionary_ = tracker_.dictionary();
  ThreadScopes& thread_ = tracker_.AddThread();
};

TEST_F(TrackerTest, AnAllocationInBackwardHasTheLineOfItsForwardCall) {
  for (const uint32_t line : {10, 20}) {
    python_.line = line;
    ++libtorch_.nodes_made;
    Allocate(libtorch_.nodes_made, 8);
  }
  python_.line = 0;
  libtorch_.node = {.thread = 1, .sequence = 0};
  Allocate(0, 8);
  const ring::SiteId node =
      dictionary_.Site(SiteOfLine(10), FrameKind::kBackward, dictionary_.Text("MulBackward0"));
  EXPECT_THAT(SitesOf(Kind::kAllocate), ElementsAre(SiteOfLine(10), SiteOfLine(20), node));
}

TEST_F(TrackerTest, OnlyAFreeWithinTheAllocatingCallIsMarkedAsSuch) {
  Allocate(0, 8);
  Allocate(1, 8);
  Free(0);
  ++python_.line;
  Free(1);
  EXPECT_EQ(SitesOf(Kind::kFreeInCall).size(), 1);
  EXPECT_EQ(SitesOf(Kind::kFree).size(), 1);
}

TEST_F(TrackerTest, AResultThatIsFreedOnceItsNodeHasReturnedIsNoTemporary) {
  python_.line = 0;
  libtorch_.node = NodeNumber{};
  Allocate(0, 8);
  Allocate(1, 8);
  Free(0);
  libtorch_.node_is_running = false;
  Free(1);
  EXPECT_EQ(SitesOf(Kind::kFreeInCall).size(), 1);
  EXPECT_EQ(SitesOf(Kind::kFree).size(), 1);
  EXPECT_EQ(libtorch_.times_followed, 1);
}

TEST_F(TrackerTest, OverlappingCapturesEachSeeOnlyTheirOwnAllocations) {
  Allocate(0, 100);
  tracker_.BeginCapture(1);
  Allocate(1, 10);
  tracker_.BeginCapture(2);
  Free(0);
  Free(1);
  Allocate(1, 20);
  const Capture::Result first = tracker_.EndCapture(1);
  Free(1);
  const Capture::Result second = tracker_.EndCapture(2);

  using testing::_;
  using testing::FieldsAre;
  EXPECT_THAT(first.changes, ElementsAre(0, 0, 1));
  EXPECT_THAT(first.allocations,
              ElementsAre(FieldsAre(10, _, _, _, true, _), FieldsAre(20, _, _, _, false, _)));
  EXPECT_THAT(second.allocations, ElementsAre(FieldsAre(20, _, SiteOfLine(1), _, true, _)));
  EXPECT_EQ(libtorch_.detail, OperatorDetail::kNone);
}

TEST_F(TrackerTest, TorchReportsOperatorsOnlyDuringTheFirstSteps) {
  EXPECT_EQ(libtorch_.detail, OperatorDetail::kNone);
  tracker_.StartTracing({});
  for (uint64_t step = 0; step < TracePolicy::kFirstSteps; ++step) {
    EXPECT_EQ(libtorch_.detail, OperatorDetail::kOperands);
    tracker_.EndStep(thread_);
  }
  EXPECT_EQ(libtorch_.detail, OperatorDetail::kNone);
}

}  // namespace
}  // namespace rankmem::probe
