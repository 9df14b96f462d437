// A FairQueue has a line of items for each run, and serves the runs in turn. However many items one
// run has waiting, the first of another run waits for one of them at most.
//
// It is not thread-safe. The IngestLoop and the WorkerPool each guard one with their own lock.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <algorithm>
#include <deque>
#include <list>
#include <optional>
#include <string>
#include <utility>

namespace rankmem {

template <typename Item>
class FairQueue {
 public:
  void Push(const std::string& run, Item item) {
    const auto [line, is_new] = by_run_.try_emplace(run);
    if (is_new) line->second = lines_.insert(lines_.end(), Line{run, {}});
    line->second->items.push_back(std::move(item));
  }

  // Returns the oldest item of the run that has waited longest, among the runs that `may_go`.
  std::optional<Item> Pop(absl::FunctionRef<bool(const std::string& run)> may_go) {
    const auto line = std::ranges::find_if(lines_, may_go, &Line::run);
    if (line == lines_.end()) return std::nullopt;
    Item item = std::move(line->items.front());
    line->items.pop_front();
    if (line->items.empty()) {
      by_run_.erase(line->run);
      lines_.erase(line);
    } else {
      lines_.splice(lines_.end(), lines_, line);
    }
    return item;
  }
  std::optional<Item> Pop() {
    return Pop([](const std::string& /*run*/) { return true; });
  }

  bool empty() const { return lines_.empty(); }

 private:
  struct Line {
    std::string run;
    std::deque<Item> items;
  };

  std::list<Line> lines_;  // None is empty, and the next to be served is first.
  absl::flat_hash_map<std::string, typename std::list<Line>::iterator> by_run_;
};

}  // namespace rankmem
