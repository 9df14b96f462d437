#include "service/cli/render/blocks.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

MATCHER_P3(IsFolded, path, bytes, each, "") {
  *result_listener << arg.path << ", " << arg.bytes << ", " << arg.each;
  return arg.path == path && std::cmp_equal(arg.bytes, bytes) && arg.each == each;
}

TEST(BlocksTest, OnlyTheNumbersThatDifferBecomeStarsAndTheSumDecidesTheOrder) {
  EXPECT_THAT(FoldBlocks({{"head", 20}, {"h.0.fc2.1", 10}, {"h.1.fc2.1", 10}, {"h.12.fc2.1", 10}}),
              ElementsAre(IsFolded("h.*.fc2.1", 30, "3 times 10 B"), IsFolded("head", 20, "")));
}

TEST(BlocksTest, ABlockThatIsFarLargerKeepsItsRow) {
  EXPECT_THAT(FoldBlocks({{"h.2", 100}, {"h.0", 12}, {"h.1", 11}, {"h.3", 10}}),
              ElementsAre(IsFolded("h.2", 100, ""), IsFolded("h.*", 33, "3 times 10 B to 12 B")));
}

TEST(BlocksTest, RowsThatDifferInAnythingElseStayApartAndInTheirOrder) {
  EXPECT_THAT(FoldBlocks({{"h.0", 0, "a"}, {"h.1", 5, "b"}, {"h.2", 5, "c"}, {"h.3", 5, "d"}}),
              ElementsAre(IsFolded("h.0", 0, ""), IsFolded("h.1", 5, ""), IsFolded("h.2", 5, ""),
                          IsFolded("h.3", 5, "")));
}

TEST(DiagnosisViewTest, APeakOutsideTrainingComesFirstAndIsNoProblem) {
  v1::DiagnoseResponse diagnosis;
  v1::Finding finding;
  finding.add_ranks(0);
  finding.set_device("cpu");
  finding.set_bytes(100);
  *diagnosis.mutable_peak() = finding;
  diagnosis.mutable_peak()->set_cause("setup");
  finding.set_kind("a_kind_of_a_later_release");
  finding.set_training_bytes(300);
  finding.add_holders("log[\"\x1b[2J\"], a list of 4 tensors");
  *diagnosis.add_savings() = finding;

  Legend legend;
  const std::string text = DiagnosisView(diagnosis, 0, legend);
  EXPECT_TRUE(text.starts_with("\nPeak: in setup on rank 0 (cpu), 100 B above training\n")) << text;
  EXPECT_THAT(text, HasSubstr("No problem was found"));
  EXPECT_THAT(text, HasSubstr("(cpu), 100 B of the run's peak, 300 B in training\n"));
  EXPECT_THAT(text, HasSubstr("  Held by: log["));
  EXPECT_THAT(text, testing::Not(HasSubstr("\x1b")));
}

}  // namespace
}  // namespace rankmem::cli
