#include <gtest/gtest.h>

#include <map>
#include <string>

#include "client/relay/identity.h"

namespace rankmem::relay {
namespace {

using Variables = std::map<std::string, std::string>;

absl::StatusOr<Identity> IdentifyWith(Variables variables, const Hints& hints = {}) {
  return Identify(hints, [&](const char* name) { return variables[name]; }, "host");
}

TEST(IdentityTest, TheInnermostLauncherGivesTheRank) {
  Variables variables = {{"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "2"}};
  EXPECT_EQ(IdentifyWith(variables)->place, (Place{1, 2}));
  variables.insert({{"OMPI_COMM_WORLD_RANK", "3"}, {"OMPI_COMM_WORLD_SIZE", "4"}});
  EXPECT_EQ(IdentifyWith(variables)->place, (Place{3, 4}));
  variables.insert({{"RANK", "9"}, {"WORLD_SIZE", "16"}});
  EXPECT_EQ(IdentifyWith(variables)->place, (Place{9, 16}));
}

TEST(IdentityTest, RanksThatOneTaskSpawnsAreToldApartByTheirGroup) {
  const Variables task = {{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "1"}};
  EXPECT_EQ(IdentifyWith(task, {.group = Place{5, 8}})->place, (Place{5, 8}));
}

TEST(IdentityTest, VariablesThatAreNoRankAreNamed) {
  EXPECT_EQ(IdentifyWith({{"RANK", "4"}, {"WORLD_SIZE", "4"}}).status().message(),
            "cannot tell which rank this process is from RANK=4 and WORLD_SIZE=4. Set both to "
            "whole numbers, with the rank below the world size");
}

TEST(IdentityTest, TheUserNamesTheRunElseTheSchedulerElseTheProgram) {
  Variables variables = {{"TORCHELASTIC_RUN_ID", "none"}};
  EXPECT_EQ(IdentifyWith(variables, {.program = "train"})->run, "train");
  variables["SLURM_JOB_ID"] = "42";
  EXPECT_EQ(IdentifyWith(variables)->run, "slurm-42");
  variables["RANKMEM_RUN"] = "mine";
  EXPECT_EQ(IdentifyWith(variables)->run, "mine");
  EXPECT_EQ(IdentifyWith(variables, {.run = "given"})->run, "given");
}

}  // namespace
}  // namespace rankmem::relay
