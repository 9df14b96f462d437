#include "client/probe/core/flat_map.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace rankmem::probe {
namespace {

// All keys want the last three slots, so that their runs wrap around the end of the array.
struct CollidingHash {
  size_t operator()(uint64_t key) const { return ~(key % 3); }
};

template <typename Hash>
void ExpectToAgreeWithStdMap(uint64_t keys) {
  FlatMap<uint64_t, int, Hash> map;
  std::map<uint64_t, int> expected;
  std::mt19937_64 random(keys);
  for (int value = 1; value <= 50'000; ++value) {
    const uint64_t key = random() % keys;
    const int before = expected.contains(key) ? expected[key] : 0;
    ASSERT_EQ(map.Find(key) ? *map.Find(key) : 0, before);
    if (random() % 2 == 0) {
      map.Set(key, expected[key] = value);
    } else {
      ASSERT_EQ(map.Take(key).value_or(0), before);
      expected.erase(key);
    }
    ASSERT_EQ(map.size(), expected.size());
  }
  size_t visited = 0;
  map.ForEachValue([&](int) { ++visited; });
  EXPECT_EQ(visited, expected.size());
  map.Clear();
  for (uint64_t key = 0; key < keys; ++key) EXPECT_EQ(map.Find(key), nullptr);
}

TEST(FlatMapTest, AgreesWithStdMapUnderRandomChanges) {
  for (const uint64_t keys : {1, 12, 5000}) ExpectToAgreeWithStdMap<std::hash<uint64_t>>(keys);
}

TEST(FlatMapTest, AgreesWithStdMapWhenAllKeysCollide) {
  for (const uint64_t keys : {12, 100}) ExpectToAgreeWithStdMap<CollidingHash>(keys);
}

}  // namespace
}  // namespace rankmem::probe
