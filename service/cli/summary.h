#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>

#include "service/cli/commands.h"

namespace rankmem::cli {

// What `rankmem run` says at its end. Make it before the command starts, so that it can tell what
// is new.
class Summary {
 public:
  explicit Summary(Source source);

  // Is about the run `name` or, if the program has named its run itself, about the latest new one.
  absl::StatusOr<std::string> Write(const std::string& name) const;

 private:
  Source source_;
  std::map<std::string, uint32_t> earlier_attempts_;  // how many each run had
};

}  // namespace rankmem::cli
