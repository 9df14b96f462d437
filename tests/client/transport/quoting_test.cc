#include "client/transport/quoting.h"

#include <gtest/gtest.h>

namespace rankmem::transport {
namespace {

TEST(QuotingTest, PercentEncodingLeavesOnlyUnreservedBytes) {
  EXPECT_EQ(PercentEncode("a-b_1 /é\n"), "a-b_1%20%2F%C3%A9%0A");
}

TEST(QuotingTest, ANameInASuggestedCommandStaysOneWord) {
  EXPECT_EQ(ShellWord("llama-7b"), "llama-7b");
  EXPECT_EQ(ShellWord("it's $(x)"), R"('it'\''s $(x)')");
  EXPECT_EQ(ShellWord("a\nb'"), R"($'a\x0ab\x27')");
}

TEST(QuotingTest, PrintableTextHasNoControlCharacter) {
  EXPECT_EQ(Printable("a\n\x1b[2J\u009B\u00A3"), "a\\n\\x1b[2J\\x9b\u00A3");
}

}  // namespace
}  // namespace rankmem::transport
