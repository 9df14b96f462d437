#include "aggregator/formats/import/import.h"

#include <absl/random/random.h>
#include <fmt/format.h>

#include "aggregator/model/status_macros.h"
#include "service/cli/local_aggregator.h"
#include "service/cli/output.h"
#include "service/cli/progress.h"
#include "service/cli/text.h"
#include "service/cli/views.h"
#include "service/rpc/upload.h"

namespace rankmem::cli {
namespace {

// Every file is read and checked before the first byte is sent, so a bad one leaves nothing behind.
absl::Status ReadAndStore(const Query& query, const std::vector<std::string>& paths) {
  ProgressLine progress;
  RANKMEM_ASSIGN_OR_RETURN(auto ranks, import::ReadRanks(paths, [&](const auto& file, double done) {
                             progress.Show("reading " + file.filename().string(), done);
                           }));
  std::optional<LocalAggregator> local;
  if (query.source.aggregator.empty()) {
    RANKMEM_ASSIGN_OR_RETURN(
        local, LocalAggregator::Open({DataDirectory(query.source.data_directory), "", ""}));
  }
  absl::BitGen random;
  const std::string launch = fmt::format("import/{}", absl::Uniform<uint64_t>(random));
  for (import::ImportedRank& rank : ranks) {
    rank.hello.set_run(wire::ValidUtf8(query.run));
    rank.hello.set_launch(launch);
    rank.hello.set_stream_id(absl::Uniform<uint64_t>(random) | 1U);
    RANKMEM_RETURN_IF_ERROR(rpc::Upload(
        local ? local->address() : query.source.aggregator, rank.hello, rank.batches,
        [&](double done) { progress.Show("storing " + rank.file.filename().string(), done); }));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Import(const Query& query, const std::vector<std::string>& paths) {
  RANKMEM_RETURN_IF_ERROR(ReadAndStore(query, paths));
  RANKMEM_ASSIGN_OR_RETURN(
      const auto comparison,
      Connect(query.source).Call(&Stub::CompareRanks, RequestFor<v1::CompareRanksRequest>(query)));
  if (query.json) return PrintJson(comparison);
  return Print(fmt::format(
      "Imported {} as run '{}'{}. The highest peak is {}.\n{}",
      Count(comparison.ranks_size(), "rank"), wire::Printable(comparison.run()),
      comparison.attempt() == 0 ? "" : fmt::format(", attempt {}", comparison.attempt()),
      Bytes(comparison.spread().max_bytes()), ProvenanceView(comparison.ranks(0))));
}

}  // namespace rankmem::cli
