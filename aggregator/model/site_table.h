// A site is the call stack at which memory is allocated. Its frames are Python functions, modules,
// scopes, operators and autograd nodes. A SiteTable holds the sites of one run as a tree of frames,
// and gives each a number that is the same on all ranks.
//
// One thread at a time may add sites, while any others read the sites that are there. Ingest owns a
// table for each connected run, and each query reads its own copy from the history.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_set.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "aggregator/model/append_only.h"
#include "aggregator/model/category.h"
#include "rankmem/v1/ingest.pb.h"

namespace rankmem {

// A SiteId numbers a site within its run. 0 is the empty stack.
using SiteId = uint32_t;

// A Frame is a site's innermost frame, with the site that it is called from.
struct Frame {
  SiteId parent = 0;
  v1::FrameKind kind = v1::FRAME_KIND_UNSPECIFIED;
  std::string_view name{};
  std::string_view file{};
  uint32_t line = 0;
  uint32_t column = 0;
  bool user_code = false;

  bool operator==(const Frame&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Frame& frame) {
    return Hash::combine(std::move(hash), frame.parent, frame.kind, frame.name, frame.file,
                         frame.line, frame.column);
  }
};

// These read what a frame's column stands for, which FrameKind in ingest.proto explains.
inline bool GradIsOff(const Frame& function) { return function.column >> 31U != 0; }
inline bool IsMainModel(const Frame& module) { return module.column == 1; }
inline bool IsTag(const Frame& frame) {
  return frame.kind == v1::FRAME_KIND_ANNOTATION && frame.column > 0;
}
inline std::optional<Category> CategoryOfTag(const Frame& annotation) {
  if (annotation.column < 2 || annotation.column - 2 >= kCategories.size()) return std::nullopt;
  return kCategories[annotation.column - 2];
}

// A parent's id is below its children's. The texts of a Frame live as long as the table.
class SiteTable {
 public:
  // Returns the id of the frame's site, and adds the site if it is new. The table copies the
  // frame's texts. Precondition: the frame's parent is in the table.
  SiteId Intern(Frame frame);

  const Frame& operator[](SiteId site) const { return frames_[site]; }
  SiteId size() const { return frames_.size(); }

 private:
  absl::node_hash_set<std::string> texts_;
  absl::flat_hash_map<Frame, SiteId> ids_;
  AppendOnly<Frame> frames_{Frame{}};
};

// A Location is the part of a site that outputs show. Its texts point into the SiteTable.
struct Location {
  // This is the innermost frame in the user's own code or, if there is none, the innermost frame
  // outside torch.
  Frame frame{};
  // This is the innermost frame below that one in an installed package other than torch, if any.
  Frame library_frame{};
  std::string_view module{};
  std::string_view op{};                   // the innermost operator or autograd node
  std::vector<std::string_view> scopes{};  // outermost first
};

Location Locate(const SiteTable& sites, SiteId site);

// Returns the part of `file` below the folder of a Python package, such as `optim/adam.py` for
// `torch`. It is empty for a file outside that package.
std::string_view PathInPackage(std::string_view file, std::string_view package);

}  // namespace rankmem
