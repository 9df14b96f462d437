// PendingWrites lists the changes that a worker wants made to the history. The history has one
// writer, so the ingest thread makes them when the worker has finished.
//
// A RankStream owns the list, and it is for one thread at a time.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "aggregator/history/history.h"
#include "aggregator/model/status_macros.h"

namespace rankmem {

class PendingWrites {
 public:
  using Write = std::function<absl::Status(history::Writer&)>;

  void Add(Write write) { writes_.push_back(std::move(write)); }
  size_t size() const { return writes_.size(); }

  // Makes the writes in order, up to the first that fails, and empties the list.
  absl::Status MakeAll(history::Writer& history) {
    for (const Write& write : std::exchange(writes_, {})) RANKMEM_RETURN_IF_ERROR(write(history));
    return absl::OkStatus();
  }

 private:
  std::vector<Write> writes_;
};

}  // namespace rankmem
