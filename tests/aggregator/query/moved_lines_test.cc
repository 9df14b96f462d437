#include "aggregator/query/moved_lines.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

namespace rankmem::query {
namespace {

using LineRow = std::array<uint64_t, 4>;  // two numbers and two sizes

PeakLine LineThatCalls(const std::string& op, uint64_t bytes, uint32_t column = 30,
                       const std::string& function = "main") {
  return {function, bytes, {column}, {op}};
}

std::set<LineRow> PairsOf(const PeakLines& before, const PeakLines& after) {
  std::set<LineRow> rows;
  for (const LinePair& pair : PairLines({{"/a/train.py", before}}, {{"/b/train.py", after}})) {
    EXPECT_EQ(pair.file, "/b/train.py");
    rows.insert({pair.line, pair.other_line, pair.bytes, pair.other_bytes});
  }
  return rows;
}

TEST(MovedLinesTest, LinesThatShiftOntoEachOthersNumbersAreFollowed) {
  EXPECT_EQ(PairsOf({{5, LineThatCalls("ones", 1)}, {6, LineThatCalls("ones", 2)}},
                    {{6, LineThatCalls("ones", 1)}, {7, LineThatCalls("ones", 9, 31)}}),
            (std::set<LineRow>{{5, 6, 1, 1}, {6, 7, 2, 9}}));
}

TEST(MovedLinesTest, ANewLineInThePlaceOfAnOldOneIsNew) {
  EXPECT_EQ(PairsOf({{5, LineThatCalls("ones", 3)}},
                    {{5, LineThatCalls("ones", 8)}, {6, LineThatCalls("ones", 3)}}),
            (std::set<LineRow>{{5, 5, 0, 8}, {5, 6, 3, 3}}));
}

TEST(MovedLinesTest, ALineThatGetsItsNeighboursSizeHasNotMoved) {
  EXPECT_EQ(PairsOf({{5, LineThatCalls("ones", 3)}, {6, LineThatCalls("ones", 2)}},
                    {{5, LineThatCalls("ones", 2)}, {6, LineThatCalls("ones", 7)}}),
            (std::set<LineRow>{{5, 5, 3, 2}, {6, 6, 2, 7}}));
}

TEST(MovedLinesTest, LinesThatChangePlacesAreFollowed) {
  EXPECT_EQ(PairsOf({{5, LineThatCalls("ones", 3, 20)}, {6, LineThatCalls("ones", 2, 40)}},
                    {{5, LineThatCalls("ones", 2, 40)}, {6, LineThatCalls("ones", 3, 20)}}),
            (std::set<LineRow>{{5, 6, 3, 3}, {6, 5, 2, 2}}));
}

TEST(MovedLinesTest, AnotherOperatorOrFunctionIsTheSameLineOnlyAtTheSameNumber) {
  EXPECT_EQ(PairsOf({{1, LineThatCalls("ones", 1)}, {5, LineThatCalls("mm", 3)}},
                    {{1, LineThatCalls("zeros", 2)}, {9, LineThatCalls("mm", 3, 30, "other")}}),
            (std::set<LineRow>{{1, 1, 1, 2}, {5, 5, 3, 0}, {9, 9, 0, 3}}));
}

}  // namespace
}  // namespace rankmem::query
