#include "client/relay/handover.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>

namespace rankmem::relay {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr const char* kAddress = "127.0.0.1:7";

Handover RelayWith(const std::map<std::string, std::string>& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  return Handover::FromEnvironment();
}

TEST(HandoverTest, TheCommandGetsWhatIsOfferedUntilItCloses) {
  HandoverFile file(kAddress);
  const Handover relay = RelayWith(file.variables());
  EXPECT_FALSE(file.RelaysAreDone());
  EXPECT_TRUE(relay.Offer(kAddress, "/a b"));
  EXPECT_FALSE(relay.IsWantedNow(kAddress));
  file.NoteCommandEnded();
  EXPECT_TRUE(relay.IsWantedNow(kAddress));
  EXPECT_TRUE(relay.Offer(kAddress, "/c\nd"));
  EXPECT_THAT(file.Close(), ElementsAre("/a b", "/c\nd"));
  EXPECT_FALSE(relay.Offer(kAddress, "/late"));
}

TEST(HandoverTest, WhatWasMeantForAnotherAggregatorIsNotTaken) {
  HandoverFile file(kAddress);
  EXPECT_FALSE(RelayWith(file.variables()).Offer("127.0.0.1:77", "/a"));
  EXPECT_THAT(file.Close(), IsEmpty());
}

// As on another host, where the same path leads to a file of some other process.
TEST(HandoverTest, ARelayWritesToNoFileButThatOfItsOwnCommand) {
  HandoverFile other(kAddress);
  auto variables = other.variables();
  variables[kCommandIdVariable] = HandoverFile(kAddress).command_id();
  EXPECT_FALSE(RelayWith(variables).Offer(kAddress, "/a"));
  EXPECT_THAT(other.Close(), IsEmpty());
}

TEST(HandoverTest, ACommandThatHasGoneTakesNothing) {
  std::optional<HandoverFile> file(kAddress);
  const auto variables = file->variables();
  const Handover relay = RelayWith(variables);
  file.reset();
  EXPECT_FALSE(relay.Offer(kAddress, "/a"));
}

}  // namespace
}  // namespace rankmem::relay
