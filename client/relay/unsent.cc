#include "client/relay/unsent.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <chrono>

#include "client/relay/identity.h"
#include "client/transport/quoting.h"
#include "client/transport/settings.h"
#include "proto/wire/recording.h"

namespace rankmem::relay {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::days kKeptInCache{30};

// A job that is always run without an aggregator must not fill the user's home.
void RemoveOldRecordings(const fs::path& root) {
  std::error_code ignored;
  std::vector<fs::path> old;
  const auto limit = fs::file_time_type::clock::now() - kKeptInCache;
  for (fs::recursive_directory_iterator entry(root, ignored), end; entry != end;
       entry.increment(ignored)) {
    if (entry->path().extension() == ".rankmem" && entry->last_write_time(ignored) < limit)
      old.push_back(entry->path());
  }
  for (const fs::path& file : old) {
    fs::remove(file, ignored);
    fs::remove(file.parent_path(), ignored);  // only if it is empty
  }
}

fs::path FolderFor(const std::string& run) {
  fs::path root = transport::Setting("RANKMEM_SPOOL_DIR");
  if (root.empty())
    RemoveOldRecordings(root = transport::UserFolder("XDG_CACHE_HOME", ".cache") / "unsent");
  std::error_code ignored;
  return fs::absolute(root / ("run-" + transport::PercentEncode(run.substr(0, 80))), ignored);
}

}  // namespace

std::unique_ptr<Spool> MakeSpool() {
  std::error_code ignored;
  const fs::path chosen = transport::Setting("RANKMEM_SPOOL_DIR");
  uint32_t mebibytes = 0;
  if (!absl::SimpleAtoi(transport::Setting("RANKMEM_SPOOL_MIB"), &mebibytes)) mebibytes = 1024;
  return std::make_unique<Spool>(chosen.empty() ? fs::temp_directory_path(ignored) : chosen,
                                 uint64_t{mebibytes} << 20U);
}

absl::StatusOr<fs::path> WriteUnsent(SendQueue& queue, const v1::Hello& hello) {
  const fs::path folder = FolderFor(hello.run());
  std::optional<wire::RecordingWriter> writer;
  queue.TakeAll([&](const v1::Batch& batch) {
    if (!writer) writer.emplace(folder, hello, batch.sequence());
    writer->Write(batch);
  });
  if (!writer) return absl::DataLossError("the temporary file that held it cannot be read");
  if (!writer->status().ok()) return writer->status();
  return writer->path();
}

std::string HowToImport(const std::string& ranks, const std::vector<fs::path>& paths,
                        const std::string& run) {
  std::string command = "rankmem import";
  for (const fs::path& path : paths) command += " " + transport::ShellWord(path.string());
  return fmt::format(
      "the memory data that {} could not send is kept on disk; to store it: {} --run={}", ranks,
      command, transport::ShellWord(run));
}

}  // namespace rankmem::relay
