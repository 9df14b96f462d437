#include "aggregator/analysis/rank_sites.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "proto/wire/protocol.h"

namespace rankmem {

absl::Status RankSites::Define(const v1::Batch& batch) {
  auto& [texts, sites] = defined_;
  const v1::SiteColumns& rows = batch.sites();
  if (texts.size() + batch.texts_size() > kMaxDefinitions ||
      sites.size() + rows.parents_size() > kMaxDefinitions ||
      tables_.sites().size() + rows.parents_size() > kMaxSitesPerRun) {
    return absl::InvalidArgumentError(
        fmt::format("the program allocates from too many different call stacks; the limits are {} "
                    "a rank and {} a run",
                    kMaxDefinitions, kMaxSitesPerRun));
  }
  for (const std::string_view text : batch.texts()) {
    text_bytes_ += texts.emplace_back(wire::ValidUtf8(text.substr(0, kMaxTextBytes))).size();
  }
  if (text_bytes_ > kMaxTotalTextBytes) {
    return absl::InvalidArgumentError(
        fmt::format("the names of the program's files, functions and modules exceed the limit of "
                    "{} bytes a rank",
                    kMaxTotalTextBytes));
  }
  for (int row = 0; row < rows.parents_size(); ++row) {
    if (rows.parents(row) >= sites.size() + row || rows.names(row) >= texts.size() ||
        rows.files(row) >= texts.size() || !v1::FrameKind_IsValid(rows.kinds(row))) {
      return absl::InvalidArgumentError(
          fmt::format("site {} refers to a parent, a text or a kind of frame that is not defined",
                      sites.size() + row));
    }
  }
  if (!rows.parents().empty()) tables_.AddSites([&](SiteTable& table) { Enter(rows, table); });
  return absl::OkStatus();
}

void RankSites::Enter(const v1::SiteColumns& rows, SiteTable& table) {
  auto& [texts, sites] = defined_;
  is_user_code_.resize(texts.size());
  for (int row = 0; row < rows.parents_size(); ++row) {
    const std::string& file = texts[rows.files(row)];
    std::optional<bool>& user_code = is_user_code_[rows.files(row)];
    if (!user_code) user_code = IsUserCode(file);
    sites.push_back(table.Intern({.parent = sites[rows.parents(row)],
                                  .kind = rows.kinds(row),
                                  .name = texts[rows.names(row)],
                                  .file = file,
                                  .line = rows.lines(row),
                                  .column = rows.columns(row),
                                  .user_code = *user_code}));
  }
}

void RankSites::Reset(Definitions definitions) {
  defined_ = std::move(definitions);
  is_user_code_.clear();
  text_bytes_ = 0;
  for (const std::string& text : defined_.texts) text_bytes_ += text.size();
}

bool RankSites::IsUserCode(std::string_view file) const {
  // Of the sources without a file, only these are typed by a person. The rest are generated.
  if (file.starts_with('<')) {
    return file == "<string>" || file == "<stdin>" || file.starts_with("<ipython-input") ||
           file.starts_with("<python-input");
  }
  constexpr std::array<std::string_view, 4> kLibraryMarks = {"/site-packages/", "/dist-packages/",
                                                             "/lib/python3.", "/torchinductor_"};
  const auto is_marked = [&](std::string_view mark) {
    return file.find(mark) != std::string_view::npos;
  };
  const auto is_below = [&](const std::string& folder) {
    return file.starts_with(folder) && file.substr(folder.size()).starts_with('/');
  };
  return !file.empty() && !file.starts_with("torch/") &&
         std::ranges::none_of(kLibraryMarks, is_marked) &&
         std::ranges::none_of(library_paths_, is_below);
}

}  // namespace rankmem
