#include "service/cli/render/text.h"

#include <gtest/gtest.h>

#include <vector>

#include "service/cli/render/legend.h"
#include "service/cli/render/table.h"
#include "service/rpc/address.h"

namespace rankmem::cli {
namespace {

TEST(TextTest, BytesTakeTheLargestUnitThatTheyFill) {
  EXPECT_EQ(Bytes(1023), "1023 B");
  EXPECT_EQ(Bytes(1536), "1.5 KiB");
  EXPECT_EQ(Bytes(1024 * 1024 - 1), "1.0 MiB");
  EXPECT_EQ(Bytes(uint64_t{29} << 28U), "7.25 GiB");
}

TEST(TextTest, ConsecutiveRanksAreJoined) {
  EXPECT_EQ(Ranges(std::vector<uint32_t>{0, 1, 2, 5, 7, 8}), "0-2, 5, 7-8");
}

TEST(TextTest, AParagraphBreaksBetweenWordsAtItsWidth) {
  EXPECT_EQ(Paragraph("one two three", 2, 9), "  one two\n  three\n");
}

TEST(LegendTest, IsEmptyIfNoCategoryNeedsAnExplanation) {
  Legend legend;
  legend.Add(Category::kParameter);
  legend.AddByName("");
  EXPECT_EQ(legend.ToString(), "");
}

TEST(LegendTest, ExplainsEachCategoryOnceAndInTheOrderOfTheTables) {
  Legend legend;
  legend.AddByName("unknown");
  legend.Add(Category::kUnknown);
  legend.AddByName("autograd_detail");
  EXPECT_EQ(legend.ToString(),
            "\nautograd_detail: intermediate results of backward, such as activation gradients.\n"
            "unknown: memory that fits no other category, such as an EMA in plain tensors.\n");
}

TEST(TableTest, AlignsByWidthOnScreenAndLeavesOutEmptyColumns) {
  Table table({{"name", kLeft}, {"empty"}, {"n"}});
  table.AddRow({"模型模型", "", "1"});
  table.AddRow({"a\nb", "", "100"});
  EXPECT_EQ(table.ToString(),
            "name        n\n"
            "模型模型    1\n"
            "a\\nb      100\n");
}

TEST(AddressTest, NeedsAHostAndAPort) {
  EXPECT_EQ(rpc::ParseAddress("[::1]:80")->host, "::1");
  EXPECT_EQ(rpc::ParseAddress("node-3:7460")->ToString(), "node-3:7460");
  for (const char* text : {"", "7460", ":7460", "host:", "host:65536", "::1", "http://host:1"}) {
    EXPECT_FALSE(rpc::ParseAddress(text).ok()) << text;
  }
}

}  // namespace
}  // namespace rankmem::cli
