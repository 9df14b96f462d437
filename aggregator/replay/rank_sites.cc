#include "aggregator/replay/rank_sites.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "proto/wire/protocol.h"

namespace rankmem {

absl::Status RankSites::Define(const v1::Batch& batch) {
  const v1::SiteColumns& rows = batch.sites();
  if (texts_.size() + batch.texts_size() > kMaxDefinitions ||
      sites_.size() + rows.parents_size() > kMaxDefinitions ||
      table_.size() + rows.parents_size() > kMaxSitesPerRun) {
    return absl::InvalidArgumentError(fmt::format(
        "too many sites: the limits are {} a rank and {} a run", kMaxDefinitions, kMaxSitesPerRun));
  }
  for (const std::string_view text : batch.texts()) {
    texts_.push_back(wire::ValidUtf8(text.substr(0, kMaxTextBytes)));
  }
  for (int row = 0; row < rows.parents_size(); ++row) {
    if (rows.parents(row) >= sites_.size() || rows.names(row) >= texts_.size() ||
        rows.files(row) >= texts_.size() || !v1::FrameKind_IsValid(rows.kinds(row))) {
      return absl::InvalidArgumentError(
          fmt::format("site {} refers to something that is not defined", sites_.size()));
    }
    const std::string& file = texts_[rows.files(row)];
    sites_.push_back(table_.Intern({.parent = sites_[rows.parents(row)],
                                    .kind = rows.kinds(row),
                                    .name = texts_[rows.names(row)],
                                    .file = file,
                                    .line = rows.lines(row),
                                    .column = rows.columns(row),
                                    .user_code = IsUserCode(file)}));
  }
  return absl::OkStatus();
}

void RankSites::Forget() {
  texts_.resize(1);
  sites_.resize(1);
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
