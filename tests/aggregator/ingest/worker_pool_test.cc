#include "aggregator/ingest/worker_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>

namespace rankmem {
namespace {

TEST(FairQueueTest, ServesTheRunsInTurnAndEachInOrder) {
  FairQueue<int> queue;
  for (const int item : {1, 2, 3}) queue.Push("backlog", item);
  for (const int item : {10, 20}) queue.Push("other", item);
  std::vector<int> order;
  while (const std::optional<int> item = queue.Pop()) order.push_back(*item);
  EXPECT_THAT(order, testing::ElementsAre(1, 10, 2, 20, 3));
}

TEST(WorkerPoolTest, ARunUsesAllItsThreadsAndNoMoreSoAnotherRunGoesOn) {
  constexpr int kThreads = 3;
  constexpr int kJobs = 10;
  std::atomic<int> begun = 0;
  std::promise<void> all_threads_are_busy;
  std::promise<int> begun_when_the_other_ran;
  std::promise<void> go_on;
  {
    WorkerPool pool(kThreads);
    const auto job = [&, may_go_on = go_on.get_future().share()] {
      if (++begun == kThreads) all_threads_are_busy.set_value();
      may_go_on.wait();
    };
    for (int count = 0; count < kJobs; ++count) pool.Post("backlog", job);
    all_threads_are_busy.get_future().wait();
    pool.Post("other", [&] { begun_when_the_other_ran.set_value(begun); });
    EXPECT_EQ(begun_when_the_other_ran.get_future().get(), kThreads);
    go_on.set_value();
  }
  EXPECT_EQ(begun, kJobs);
}

}  // namespace
}  // namespace rankmem
