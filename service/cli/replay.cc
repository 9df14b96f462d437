#include <fmt/format.h>

#include <map>

#include "aggregator/formats/import/import.h"
#include "aggregator/model/status_macros.h"
#include "client/transport/settings.h"
#include "proto/wire/protocol.h"
#include "service/cli/commands.h"
#include "service/cli/open_files.h"
#include "service/cli/output.h"
#include "service/cli/progress.h"
#include "service/cli/quantities.h"
#include "service/cli/text.h"
#include "service/cli/views.h"
#include "service/load/load.h"
#include "service/rpc/address.h"

namespace rankmem::cli {
namespace {

absl::StatusOr<transport::Target> LoopbackTarget(const std::string& text) {
  RANKMEM_ASSIGN_OR_RETURN(const rpc::Address address, rpc::ParseAddress(text));
  const bool numeric = address.host.find_first_not_of("0123456789.:") == std::string::npos;
  if (address.host != "localhost" && !(numeric && address.IsLoopback())) {
    return absl::InvalidArgumentError(
        fmt::format("{} is not on loopback, and a replay could swamp it; run the replay on the "
                    "aggregator's own host",
                    text));
  }
  RANKMEM_ASSIGN_OR_RETURN(auto security,
                           transport::ClientSecurity::FromEnvironment(transport::Purpose::kIngest));
  return transport::Target{text, std::move(security)};
}

// In the order of rank. Of a rank that has several files, the first.
absl::StatusOr<std::vector<load::Part>> ReadParts(const ReplayOptions& options) {
  RANKMEM_ASSIGN_OR_RETURN(const auto files,
                           import::ReadRanks({options.recording}, [](const auto&, double) {}));
  std::map<uint32_t, const import::ImportedRank*> by_rank;
  for (const import::ImportedRank& file : files) by_rank.try_emplace(file.hello.rank(), &file);

  std::vector<load::Part> parts;
  for (const auto& [rank, file] : by_rank) {
    auto script = load::Script::From(file->batches,
                                     {.endless = options.steps || !options.duration.empty(),
                                      .repeats = transport::Setting("RANKMEM_REPEATS") != "off",
                                      .vary = options.vary});
    if (!script.ok())
      return absl::InvalidArgumentError(
          fmt::format("{}: {}", file->file.string(), std::string(script.status().message())));
    parts.push_back({file->hello, *std::move(script)});
  }
  return parts;
}

std::string OutcomeView(const load::Load& load, const load::Outcome& outcome) {
  const load::Tally& tally = outcome.tally;
  const auto events = static_cast<double>(std::max<uint64_t>(tally.events, 1));
  std::string text = fmt::format(
      "Stored {} and {} of {} in {}: {:.1f} million events a second, at {:.2f} bytes each.\n",
      Count(tally.steps, "step"), Count(tally.events, "event"), Count(load.ranks, "rank"),
      Duration(outcome.total_ns),
      1e3 * events / static_cast<double>(std::max<int64_t>(outcome.total_ns, 1)),
      static_cast<double>(tally.bytes) / events);
  if (load.plan.step_interval_ns == 0) return text;
  return text +
         fmt::format("All had joined after {}. No step was stored more than {} after it was due.\n",
                     Duration(outcome.joining_ns), Duration(tally.longest_lag_ns));
}

}  // namespace

absl::Status ReplayRecording(const ReplayOptions& options) {
  load::Load load{.plan = {}, .run = wire::ValidUtf8(options.run), .ranks = options.ranks};
  RANKMEM_ASSIGN_OR_RETURN(load.plan.target, LoopbackTarget(options.aggregator));
  RANKMEM_ASSIGN_OR_RETURN(load.timeout_ns, ParseAge(options.timeout));
  RANKMEM_ASSIGN_OR_RETURN(load.duration_ns,
                           ParseAge(options.duration.empty() ? "0" : options.duration));
  if (options.pace > 0) load.plan.step_interval_ns = static_cast<int64_t>(1e9 / options.pace);
  if (options.steps) load.plan.steps = *options.steps;
  RANKMEM_ASSIGN_OR_RETURN(const std::vector<load::Part> parts, ReadParts(options));

  AllowManyOpenFiles();
  std::optional<ProgressLine> progress(std::in_place);
  RANKMEM_ASSIGN_OR_RETURN(const load::Outcome outcome, load::Play(load, parts, [&](double joined) {
                             if (joined == 1) progress.reset();
                             if (progress) progress->Show("ranks that have joined", joined);
                           }));
  progress.reset();
  v1::Notices found;
  for (const load::Part& part : parts) found.MergeFrom(notices::OfGpu(part.hello.simulated_gpu()));
  return Print(OutcomeView(load, outcome) + NoticesView(found));
}

}  // namespace rankmem::cli
