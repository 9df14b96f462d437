#include "aggregator/query/moved_lines.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace rankmem::query {
namespace {

// Alignment compares every line with every other, so beyond this lines are paired by number alone.
constexpr size_t kMaxAlignedPairs = 4'000'000;

using NumberedLine = PeakLines::value_type;

// Counts the components that two paths have in common at their ends.
int64_t SharedTail(const std::string& a, const std::string& b) {
  const std::string rooted_a = "/" + a;
  const std::string rooted_b = "/" + b;
  const auto differing =
      std::ranges::mismatch(std::views::reverse(rooted_a), std::views::reverse(rooted_b));
  return std::count(rooted_a.rbegin(), differing.in1, '/');
}

// A file that only the old run has takes the name of the most similar one that only the new run
// has, if they share at least their own name.
std::string NewNameOf(const std::string& file, const LinesByFile& before,
                      const LinesByFile& after) {
  if (after.contains(file)) return file;
  const std::string* best = &file;
  int64_t most = 0;
  for (const auto& [candidate, lines] : after) {
    const int64_t likeness = before.contains(candidate) ? 0 : SharedTail(file, candidate);
    if (likeness > most) best = &candidate;
    most = std::max(most, likeness);
  }
  return *best;
}

template <typename Item>
bool Overlap(const std::set<Item>& a, const std::set<Item>& b) {
  return std::ranges::any_of(a, [&](const Item& item) { return b.contains(item); });
}

// Returns 0 for lines that do different things, and otherwise more the more they have in common.
uint32_t Likeness(const NumberedLine& one, const NumberedLine& other) {
  const PeakLine& a = one.second;
  const PeakLine& b = other.second;
  if (a.function != b.function || !Overlap(a.origins, b.origins)) return 0;
  return 2 + (Overlap(a.columns, b.columns) ? 3 : 0) + (a.bytes == b.bytes ? 2 : 0) +
         (one.first == other.first ? 1 : 0);
}

// FilePairing pairs the lines of one file. Each of its passes takes the lines that are left.
class FilePairing {
 public:
  FilePairing(std::string file, PeakLines before, PeakLines after, std::vector<LinePair>& pairs)
      : file_(std::move(file)),
        before_(std::move(before)),
        after_(std::move(after)),
        pairs_(pairs) {}

  void PairAll() {
    if (before_.size() * after_.size() <= kMaxAlignedPairs) {
      PairInOrder();
      PairReordered();
    }
    while (!before_.empty()) Pair(before_.begin()->first, before_.begin()->first);
    while (!after_.empty()) Pair(after_.begin()->first, after_.begin()->first);
  }

 private:
  // Chooses the pairs that keep the lines' order and have the highest likeness in all.
  void PairInOrder() {
    const std::vector<NumberedLine> a(before_.begin(), before_.end());
    const std::vector<NumberedLine> b(after_.begin(), after_.end());
    // best[i][j] is that sum for the first i and the first j lines.
    std::vector best(a.size() + 1, std::vector<uint32_t>(b.size() + 1));
    for (size_t i = 0; i < a.size(); ++i) {
      for (size_t j = 0; j < b.size(); ++j) {
        best[i + 1][j + 1] =
            std::max({best[i][j + 1], best[i + 1][j], best[i][j] + Likeness(a[i], b[j])});
      }
    }
    for (size_t i = a.size(), j = b.size(); i > 0 && j > 0;) {
      if (best[i][j] == best[i - 1][j]) {
        --i;
      } else if (best[i][j] == best[i][j - 1]) {
        --j;
      } else {
        Pair(a[--i].first, b[--j].first);
      }
    }
  }

  // A line that has passed others, as when two functions change places, needs stronger evidence.
  void PairReordered() {
    for (const NumberedLine& line : std::vector<NumberedLine>(before_.begin(), before_.end())) {
      const auto same = std::ranges::find_if(after_, [&](const NumberedLine& other) {
        return Likeness(line, other) > 0 && line.second.columns == other.second.columns;
      });
      if (same != after_.end()) Pair(line.first, same->first);
    }
  }

  void Pair(uint32_t line, uint32_t other_line) {
    pairs_.push_back(
        {file_, line, other_line, TakeBytes(before_, line), TakeBytes(after_, other_line)});
  }

  static uint64_t TakeBytes(PeakLines& lines, uint32_t number) {
    const auto taken = lines.extract(number);
    return taken ? taken.mapped().bytes : 0;
  }

  std::string file_;
  PeakLines before_;
  PeakLines after_;
  std::vector<LinePair>& pairs_;
};

}  // namespace

LinesByFile LinesOf(const std::vector<PeakPart>& parts, const SiteTable& sites) {
  LinesByFile files;
  for (const PeakPart& part : parts) {
    const Location location = Locate(sites, part.site);
    PeakLine& line = files[std::string(location.frame.file)][location.frame.line];
    // A line with a comprehension or a lambda is in two functions, of which the peak may show
    // either first.
    line.function = std::max(line.function, std::string(location.frame.name));
    line.bytes += part.bytes;
    line.columns.insert(location.frame.column);
    line.origins.insert(fmt::format("{} {} {}", part.op == 0 ? location.op : sites[part.op].name,
                                    location.module, NameOf(part.category)));
  }
  return files;
}

std::vector<LinePair> PairLines(const LinesByFile& before, const LinesByFile& after) {
  std::vector<LinePair> pairs;
  LinesByFile rest = after;
  for (const auto& [old_name, lines] : before) {
    const std::string file = NewNameOf(old_name, before, after);
    FilePairing(file, lines, std::exchange(rest[file], {}), pairs).PairAll();
  }
  for (auto& [file, lines] : rest) FilePairing(file, {}, std::move(lines), pairs).PairAll();
  return pairs;
}

}  // namespace rankmem::query
