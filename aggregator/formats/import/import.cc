#include "aggregator/formats/import/import.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <regex>

#include "aggregator/formats/import/file.h"
#include "aggregator/formats/import/readers.h"
#include "aggregator/formats/pickle_opcodes.h"
#include "aggregator/model/status_macros.h"
#include "proto/wire/protocol.h"
#include "proto/wire/recording.h"

namespace rankmem::import {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSpace = " \t\r\n";

char NextAfter(std::string_view text, size_t position) {
  if (position == std::string_view::npos) return '\0';
  const size_t next = text.find_first_not_of(kSpace, position + 1);
  return next == std::string_view::npos ? '\0' : text[next];
}

// Both timelines are lists of lists, but only the plain one has a list of lists after its first
// list.
auto JsonReaderFor(std::string_view text) {
  const size_t first = text.find_first_not_of(kSpace);
  if (text[first] == '{' || NextAfter(text, first) != '[') return ReadChromeTrace;
  return NextAfter(text, text.find('[', text.find(']'))) == '[' ? ReadTimeline : ReadRawTimeline;
}

absl::StatusOr<ParsedFile> Recognise(std::string& content, const Progress& progress) {
  if (content.starts_with(static_cast<char>(pickle::kProtocol)))
    return ReadSnapshot(content, progress);
  if (content.starts_with("\xEF\xBB\xBF")) content.erase(0, 3);
  const size_t first = content.find_first_not_of(kSpace);
  if (first == std::string::npos) return absl::InvalidArgumentError("the file is empty");
  if (content[first] != '[' && content[first] != '{') {
    return absl::InvalidArgumentError(
        "the file is not a recording, a CUDA snapshot (a pickle), a memory timeline or a Chrome "
        "trace (JSON in UTF-8)");
  }
  RANKMEM_RETURN_IF_ERROR(PrepareJson(content));
  return JsonReaderFor(content)(content, progress);
}

absl::Status ImportError(const fs::path& file, const absl::Status& status) {
  return {status.code(),
          fmt::format("cannot import {}: {}", file.string(), std::string(status.message()))};
}

absl::StatusOr<std::vector<fs::path>> ListFiles(const std::vector<std::string>& paths) {
  std::vector<fs::path> files;
  for (const std::string& path : paths) {
    std::error_code error;
    if (!fs::is_directory(path, error)) {
      files.emplace_back(path);
      continue;
    }
    std::vector<fs::path> inside;
    for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
      std::error_code ignored;
      const bool hidden = entry.path().filename().string().starts_with('.');
      if (!hidden && !entry.is_directory(ignored)) inside.push_back(entry.path());
    }
    if (inside.empty())
      return ImportError(
          path, absl::NotFoundError(error ? error.message()
                                          : "the folder contains no files, and subfolders are not "
                                            "searched; name the folder that holds the files"));
    std::ranges::sort(inside);
    files.insert(files.end(), inside.begin(), inside.end());
  }
  return files;
}

// Finds the rank in a name such as `rank3_memory_snapshot.pickle` or `snapshot_3.pickle`. If the
// file is one of several, any number at the end of its name counts.
std::optional<uint32_t> RankInName(const fs::path& file, bool one_of_several) {
  static const std::regex named(R"(rank[-_ ]?(\d{1,6})(?!\d))", std::regex::icase);
  static const std::regex snapshot(R"(snapshot[-_]?(\d{1,6})(\.[a-z.]*)?$)", std::regex::icase);
  static const std::regex last(R"((?:^|\D)(\d{1,6})(\.[a-z.]*)?$)", std::regex::icase);
  static const std::regex counter(R"((step|iter|iteration|epoch)[-_ ]?\d+)", std::regex::icase);
  const std::string name = std::regex_replace(file.filename().string(), counter, "");
  std::smatch match;
  if (std::regex_search(name, match, named) ||
      std::regex_search(name, match, one_of_several ? last : snapshot)) {
    return std::stoul(match[1]);
  }
  return std::nullopt;
}

absl::StatusOr<ImportedRank> ReadRank(const fs::path& file, bool one_of_several,
                                      const FileProgress& progress) {
  RANKMEM_ASSIGN_OR_RETURN(std::string content,
                           ReadFile(file, [&](double done) { progress(file, 0.3 * done); }));
  if (content.starts_with(wire::kRecordingMagic)) {
    RANKMEM_ASSIGN_OR_RETURN(wire::Recording recording, wire::ReadRecording(content));
    RANKMEM_RETURN_IF_ERROR(ValidateBatches(recording.batches));
    if (recording.hello.stream_id() == 0)
      return absl::InvalidArgumentError("the recording's header has no stream id");
    return ImportedRank{file, std::move(recording.hello), std::move(recording.batches),
                        recording.cut_off};
  }
  RANKMEM_ASSIGN_OR_RETURN(ParsedFile parsed, ParseFile(std::move(content), [&](double done) {
                             progress(file, 0.3 + 0.6 * done);
                           }));
  if (!parsed.rank) parsed.rank = RankInName(file, one_of_several);
  if (!parsed.rank) {
    if (one_of_several)
      return absl::InvalidArgumentError(
          "neither the file nor its name gives its rank; name the files of one job rank0_..., "
          "rank1_... and so on, or import them one at a time");
    parsed.NoteNotKnown({"rank"});
  }
  ImportedRank rank{.file = file, .hello = {}, .batches = {}};
  rank.hello.set_protocol_version(wire::kProtocolVersion);
  rank.hello.set_rank(parsed.rank.value_or(0));
  rank.hello.set_world_size(parsed.world_size.value_or(0));
  rank.hello.set_host(wire::ValidUtf8(parsed.host));
  rank.hello.set_simulated_gpu(wire::ValidUtf8(parsed.simulated_gpu));
  *rank.hello.mutable_provenance() = parsed.provenance;
  if (std::max(rank.hello.rank(), rank.hello.world_size()) >= wire::kMaxWorldSize) {
    return absl::InvalidArgumentError(fmt::format(
        "the file's rank or world size exceeds the limit of {} ranks", wire::kMaxWorldSize));
  }
  RANKMEM_ASSIGN_OR_RETURN(rank.batches, ToBatches(parsed));
  return rank;
}

}  // namespace

absl::StatusOr<ParsedFile> ParseFile(std::string content, const Progress& progress) {
  try {
    return Recognise(content, progress);
  } catch (const Malformed& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const simdjson::simdjson_error& error) {
    return absl::InvalidArgumentError(fmt::format(
        "the file's JSON is neither a Chrome trace nor a memory timeline: {}", error.what()));
  }
}

absl::StatusOr<std::vector<ImportedRank>> ReadRanks(const std::vector<std::string>& paths,
                                                    const FileProgress& progress) {
  RANKMEM_ASSIGN_OR_RETURN(const std::vector<fs::path> files, ListFiles(paths));
  std::vector<ImportedRank> ranks;
  uint32_t world_size = 0;
  for (const fs::path& file : files) {
    absl::StatusOr<ImportedRank> rank = ReadRank(file, files.size() > 1, progress);
    if (!rank.ok()) return ImportError(file, rank.status());
    world_size = std::max({world_size, rank->hello.world_size(), rank->hello.rank() + 1});
    ranks.push_back(*std::move(rank));
  }
  // A recording says which job it belongs to, and one rank may have several recordings.
  const auto is_recording = [](const ImportedRank& rank) { return rank.hello.stream_id() != 0; };
  if (std::ranges::all_of(ranks, is_recording)) return ranks;
  if (const auto recording = std::ranges::find_if(ranks, is_recording); recording != ranks.end()) {
    return ImportError(recording->file, absl::InvalidArgumentError(
                                            "the file is a recording, which cannot share a run "
                                            "with other tools' files; import it separately"));
  }
  const auto number_of = [](const ImportedRank& rank) { return rank.hello.rank(); };
  std::ranges::stable_sort(ranks, {}, number_of);
  if (const auto twin = std::ranges::adjacent_find(ranks, {}, number_of); twin != ranks.end()) {
    return ImportError(
        twin[1].file, absl::InvalidArgumentError(
                          fmt::format("this file and {} both hold rank {}; import them as two runs",
                                      twin->file.string(), number_of(*twin))));
  }
  for (ImportedRank& rank : ranks) rank.hello.set_world_size(world_size);
  return ranks;
}

}  // namespace rankmem::import
