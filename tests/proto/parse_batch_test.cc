#include "proto/wire/parse_batch.h"

#include <gtest/gtest.h>

#include <random>

#include "proto/wire/batch.h"

namespace rankmem::wire {
namespace {

std::string RandomBatch(std::mt19937_64& random) {
  BatchWriter writer;
  writer.AddText("train.py");
  // Long stretches of numbers that take one byte each are parsed in another way than the rest.
  const uint64_t one_in = random() % 2 == 0 ? 1 : 20;
  const auto number = [&] { return random() >> (random() % one_in == 0 ? random() % 64 : 57); };
  for (int count = 0; count < 100; ++count) {
    writer.AddEvent({static_cast<v1::EventKind>(1 + random() % v1::EventKind_MAX),
                     int64_t{1000} * count, number(), number(), static_cast<uint32_t>(number()),
                     static_cast<uint32_t>(number()), static_cast<uint32_t>(number())});
  }
  return writer.Take().SerializeAsString();
}

TEST(ParseBatchTest, AgreesWithTheGeneratedCodeOnSoundJoinedCutAndDamagedBytes) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must recur
  for (int round = 0; round < 20'000; ++round) {
    std::string bytes = RandomBatch(random);
    if (round % 5 == 1) bytes += RandomBatch(random);
    if (round % 5 == 2) bytes.resize(random() % bytes.size());
    if (round % 5 > 2) bytes[random() % bytes.size()] = static_cast<char>(random());
    v1::Batch expected;
    v1::Batch batch;
    const bool is_batch = expected.ParseFromString(bytes);
    ASSERT_EQ(ParseBatch(bytes, batch), is_batch) << round;
    if (!is_batch) continue;
    ASSERT_EQ(batch.SerializeAsString(), expected.SerializeAsString()) << round;
  }
}

}  // namespace
}  // namespace rankmem::wire
