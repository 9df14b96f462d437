#include <gtest/gtest.h>

#include <vector>

#include "proto/wire/batch.h"
#include "proto/wire/protocol.h"

namespace rankmem::wire {
namespace {

const std::vector<Event> kEvents = {
    {.kind = v1::EVENT_KIND_ALLOCATE,
     .time_ns = 10,
     .allocation = 0,
     .bytes = 64,
     .site = 3,
     .device = 1},
    {.kind = v1::EVENT_KIND_ADOPT, .time_ns = 10, .allocation = 1, .bytes = uint64_t{1} << 40U},
    {.kind = v1::EVENT_KIND_ROLE,
     .time_ns = 25,
     .allocation = 0,
     .site = 4,
     .value = v1::ROLE_BUFFER},
    {.kind = v1::EVENT_KIND_FREE, .time_ns = 99, .allocation = 1},
    {.kind = v1::EVENT_KIND_END_STEP, .time_ns = 100},
};

v1::Batch BatchOfEvents() {
  BatchWriter writer;
  for (const Event& event : kEvents) writer.AddEvent(event);
  return writer.Take();
}

TEST(BatchTest, EventsComeOutAsTheyWentIn) {
  const v1::Batch batch = BatchOfEvents();
  ASSERT_TRUE(CheckColumns(batch).ok());
  std::vector<Event> read;
  for (EventReader reader(batch.events(), 0); !reader.done();) read.push_back(reader.Next());
  EXPECT_EQ(read, kEvents);
}

TEST(BatchTest, AShortColumnIsRefused) {
  v1::Batch batch = BatchOfEvents();
  batch.mutable_events()->mutable_sizes()->RemoveLast();
  EXPECT_FALSE(CheckColumns(batch).ok());
}

TEST(BatchTest, AFullOneFitsInAGrpcMessage) {
  BatchWriter writer;
  for (int64_t time_ns = 0; !writer.full(); time_ns += INT32_MAX) {
    writer.AddEvent({v1::EVENT_KIND_RESTORE, time_ns, 1, UINT64_MAX, UINT32_MAX, UINT32_MAX});
  }
  EXPECT_LT(writer.Take().ByteSizeLong(), size_t{4} << 20U);
}

TEST(TextTest, EachInvalidByteIsReplaced) {
  EXPECT_EQ(ValidUtf8("é漢😀"), "é漢😀");
  EXPECT_EQ(ValidUtf8("a\xFF"), "a\uFFFD");
  EXPECT_EQ(ValidUtf8("\xC0\x80"), "\uFFFD\uFFFD");
  EXPECT_EQ(ValidUtf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(ValidUtf8("\xE6\xBC"), "\uFFFD\uFFFD");
}

}  // namespace
}  // namespace rankmem::wire
