#include "aggregator/model/flat_buffers.h"

#include <gtest/gtest.h>

#include "aggregator/model/parts.h"

namespace rankmem {
namespace {

SiteId AddShare(SiteTable& sites, SiteId chain, std::string_view name, uint32_t size) {
  return sites.Intern(
      {.parent = chain, .kind = v1::FRAME_KIND_TENSOR, .name = name, .column = size});
}

TEST(FlatBuffersTest, SharesAreInProportionAndLoseNoByte) {
  SiteTable sites;
  const SiteId first = AddShare(sites, 0, "a.weight", 1);
  const SiteId second = AddShare(sites, first, "b.weight", 2);
  const std::vector<PeakPart> split = SplitFlatBuffers({{.tensor = second, .bytes = 1000}}, sites);
  EXPECT_EQ(split, (std::vector<PeakPart>{{.tensor = second, .bytes = 666},
                                          {.tensor = first, .bytes = 334}}));
  EXPECT_EQ(NameOfTensor(sites, AddShare(sites, second, "", 1)), "b.weight and others");
}

TEST(FlatBuffersTest, ManyLongChainsDoNotMultiply) {
  constexpr int kLinks = 20'000;
  SiteTable sites;
  std::vector<PeakPart> parts;
  for (SiteId chain = 0; parts.size() < kLinks;) {
    chain = AddShare(sites, chain, "weight", 1);
    parts.push_back({.tensor = chain, .bytes = 7});
  }
  const std::vector<PeakPart> split = SplitFlatBuffers(parts, sites);
  EXPECT_LE(split.size(), 2'000'000 + kLinks);
  EXPECT_EQ(BreakdownOf(split).total(), 7 * kLinks);
}

}  // namespace
}  // namespace rankmem
