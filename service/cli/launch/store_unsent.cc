#include "service/cli/launch/store_unsent.h"

#include <absl/time/clock.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "aggregator/formats/import/file.h"
#include "aggregator/model/status_macros.h"
#include "client/relay/unsent.h"
#include "client/transport/quoting.h"
#include "client/transport/settings.h"
#include "proto/wire/recording.h"
#include "service/cli/render/progress.h"
#include "service/cli/render/quantities.h"
#include "service/cli/render/text.h"
#include "service/rpc/ingest_client.h"

namespace rankmem::cli {
namespace {

namespace fs = std::filesystem;

// Even an aggregator that is far behind answers a call without a Hello at once.
constexpr std::chrono::seconds kAnswerTimeout{5};
// The process whose aggregator the job shared may exit meanwhile, and this one then takes its
// place.
constexpr int kTriesForEachFile = 3;

struct UnsentRecording {
  fs::path file;
  v1::Hello hello;
};

class Uploader {
 public:
  Uploader(transport::Target target, absl::Duration timeout,
           absl::FunctionRef<bool()> should_continue)
      : target_(std::move(target)), timeout_(timeout), should_continue_(should_continue) {}

  // Takes out of `all` what it stores. Returns the last failure, if any is left.
  absl::Status Store(std::vector<UnsentRecording>& all) {
    absl::Status failure;
    std::vector<UnsentRecording> left;
    for (size_t index = 0; index < all.size(); ++index) {
      absl::Status status = stopped_;
      for (int tries = 0; stopped_.ok() && tries < kTriesForEachFile; ++tries) {
        status = StoreFile(all[index].file, index, all.size());
        if (!absl::IsUnavailable(status)) break;
      }
      if (status.ok()) continue;
      failure = status;
      left.push_back(all[index]);
    }
    all = std::move(left);
    return stopped_.ok() ? failure : stopped_;
  }

 private:
  bool ShouldContinue() {
    if (!should_continue_()) stopped_.Update(absl::CancelledError("storing was interrupted"));
    if (absl::Now() - start_ >= timeout_) {
      stopped_.Update(absl::CancelledError(
          fmt::format("storing has reached its limit of {} (RANKMEM_STORE_TIMEOUT)",
                      absl::FormatDuration(timeout_))));
    }
    return stopped_.ok();
  }

  absl::Status StoreFile(const fs::path& file, size_t index, size_t count) {
    if (ShouldContinue()) stopped_ = rpc::CheckAccess(target_, kAnswerTimeout);
    RANKMEM_RETURN_IF_ERROR(stopped_);
    RANKMEM_ASSIGN_OR_RETURN(const wire::Recording recording, Read(file));
    RANKMEM_RETURN_IF_ERROR(
        rpc::Upload(target_, recording.hello, recording.batches, [&](double done) {
          progress_.Show("storing the steps that the job had not sent yet",
                         (static_cast<double>(index) + done) / static_cast<double>(count));
          return ShouldContinue();
        }));
    std::error_code ignored;
    fs::remove(file, ignored);
    fs::remove(file.parent_path(), ignored);  // only if it is empty
    return absl::OkStatus();
  }

  static absl::StatusOr<wire::Recording> Read(const fs::path& file) {
    RANKMEM_ASSIGN_OR_RETURN(const std::string content, import::ReadFile(file, [](double) {}));
    return wire::ReadRecording(content);
  }

  transport::Target target_;
  absl::Duration timeout_;
  absl::FunctionRef<bool()> should_continue_;
  absl::Time start_ = absl::Now();
  ProgressLine progress_;
  absl::Status stopped_;  // why no more files are tried
};

// The files' folder, unless another job of the same name has left files there too.
std::vector<fs::path> ShortestPaths(const std::set<fs::path>& files) {
  const fs::path folder = files.begin()->parent_path();
  std::error_code ignored;
  const std::set<fs::path> in_folder(fs::directory_iterator(folder, ignored),
                                     fs::directory_iterator());
  if (in_folder == files) return {folder};
  return {files.begin(), files.end()};
}

// An aggregator that has only been slow will take the rest. One that has failed may never be back,
// so its address is left out, and the default data directory is used.
std::string FlagsFor(const Source& source, const absl::Status& failure) {
  if (source.aggregator.empty())
    return source.data_directory.empty()
               ? ""
               : " --data-dir " + transport::ShellWord(source.data_directory);
  return absl::IsCancelled(failure) ? " --aggregator " + transport::ShellWord(source.aggregator)
                                    : "";
}

std::vector<std::string> ImportCommands(const std::vector<UnsentRecording>& left,
                                        const Source& source, const absl::Status& failure) {
  struct FilesOfRun {
    std::set<uint32_t> ranks;
    std::set<fs::path> files;
  };
  std::map<std::string, FilesOfRun> by_run;
  for (const auto& [file, hello] : left) {
    by_run[hello.run()].ranks.insert(hello.rank());
    by_run[hello.run()].files.insert(file);
  }
  std::vector<std::string> lines;
  for (const auto& [run, unsent] : by_run) {
    const std::vector<uint32_t> ranks(unsent.ranks.begin(), unsent.ranks.end());
    const std::string cause =
        absl::IsUnavailable(failure) ? "the aggregator does not answer" : MessageOf(failure);
    lines.push_back(
        fmt::format("{}, so steps are missing: {}{}", cause,
                    relay::HowToImport(RankList(ranks), ShortestPaths(unsent.files), run),
                    FlagsFor(source, failure)));
  }
  return lines;
}

}  // namespace

absl::StatusOr<std::optional<absl::Duration>> ChosenStoreTimeout() {
  const std::string setting = transport::Setting("RANKMEM_STORE_TIMEOUT");
  if (setting.empty()) return std::nullopt;
  const absl::StatusOr<int64_t> nanoseconds = ParseDurationNs(setting);
  if (nanoseconds.ok()) return absl::Nanoseconds(*nanoseconds);
  return absl::InvalidArgumentError(fmt::format(
      "RANKMEM_STORE_TIMEOUT is '{}', which is not a time such as 30s or 10m", setting));
}

std::vector<std::string> StoreUnsent(const std::vector<fs::path>& recordings,
                                     const absl::StatusOr<transport::Target>& target,
                                     const Source& source, absl::Duration timeout,
                                     absl::FunctionRef<bool()> should_continue) {
  std::vector<UnsentRecording> all;
  for (const fs::path& file : recordings) {
    // The job itself may have imported and removed one.
    if (auto hello = wire::ReadHello(file); hello.ok()) all.push_back({file, *std::move(hello)});
  }
  const absl::Status failure =
      target.ok() ? Uploader(*target, timeout, should_continue).Store(all) : target.status();
  return ImportCommands(all, source, failure);
}

}  // namespace rankmem::cli
