#include "client/ring/ring.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <thread>

namespace rankmem::ring {
namespace {

Record Numbered(uint64_t number) {
  return {.kind = Kind::kFree, .allocation = number, .bytes = ~number};
}

TEST(RingTest, AFullRingRefusesUntilTheReaderMakesRoom) {
  const auto ring = Ring::Create(4);
  for (uint64_t i = 0; i < 4; ++i) ASSERT_TRUE(ring->Push(Numbered(i)));
  EXPECT_FALSE(ring->Push(Numbered(4)));
  ring->Consume(1);
  EXPECT_TRUE(ring->Push(Numbered(4)));
  EXPECT_EQ(ring->Peek().front().allocation, 1);
}

TEST(RingTest, AReaderGetsEveryRecordWholeAndInOrder) {
  constexpr uint64_t kRecords = 200'000;
  const auto ring = Ring::Create(256);
  const std::jthread writer([&] {
    for (uint64_t i = 0; i < kRecords; ++i) {
      while (!ring->Push(Numbered(i))) std::this_thread::yield();
    }
  });
  uint64_t wrong = 0;
  for (uint64_t next = 0; next < kRecords; std::this_thread::yield()) {
    const std::span<const Record> records = ring->Peek();
    for (const Record& record : records) {
      wrong += record.allocation == next && record.bytes == ~next ? 0 : 1;
      ++next;
    }
    ring->Consume(records.size());
  }
  EXPECT_EQ(wrong, 0);
}

TEST(RingTest, RecordsOutliveTheirWriter) {
  auto written = Ring::Create(8);
  written->Push(Numbered(7));
  const auto read = Ring::Open(dup(written->fd()));
  written.reset();
  ASSERT_EQ(read->Peek().size(), 1);
  EXPECT_EQ(read->Peek()[0].allocation, 7);
}

TEST(RingTest, AnotherFileIsNoRing) { EXPECT_EQ(Ring::Open(open("/dev/null", O_RDWR)), nullptr); }

}  // namespace
}  // namespace rankmem::ring
