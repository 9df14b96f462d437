#include "client/simulator/gpu/blind_reads.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "client/simulator/job/process_state.h"
#include "client/simulator/job/python_stack.h"
#include "client/simulator/job/settings.h"
#include "client/simulator/job/warnings.h"

namespace rankmem::simulator {
namespace {

constexpr size_t kMaxPlaces = 10'000;
constexpr uint64_t kReadsOfALongLoop = 5'000;
constexpr size_t kCountWidth = 20;

// Returns a library's file without the folder that it is installed in, or nothing for the user's
// file.
std::optional<std::string> LibraryFile(const std::string& file) {
  if (file.starts_with("<frozen ")) return file;
  for (const std::string_view folder :
       {"-packages/", "/lib/python3", "/torchinductor_", "/client/python/", "/simulator/python/"}) {
    const size_t found = file.rfind(folder);
    if (found != std::string::npos)
      return file.substr(file.find('/', found + folder.size() - 1) + 1);
  }
  return std::nullopt;
}

// Returns a text such as "train.py:40" or "train.py:31, in transformers/trainer.py:2611".
std::string Place(const std::vector<PythonFrame>& stack) {
  if (stack.empty()) return "outside Python, as in a backward pass";
  const auto with_line = [](const std::string& file, int line) {
    return file + ":" + std::to_string(line);
  };
  const std::optional<std::string> library = LibraryFile(stack.front().file);
  std::string innermost = with_line(library.value_or(stack.front().file), stack.front().line);
  const auto own = std::ranges::find_if(
      stack, [](const PythonFrame& frame) { return !LibraryFile(frame.file); });
  if (!library || own == stack.end()) return innermost;
  return with_line(own->file, own->line) + ", in " + innermost;
}

class Counts {
 public:
  void Add(std::string place) {
    if (file_ < 0) {
      std::string path = JobSettings().folder / kBlindReadsFolder / "XXXXXX";
      file_ = mkostemp(path.data(), O_CLOEXEC);
    }
    std::ranges::replace(place, '\n', ' ');
    if (lines_.size() >= kMaxPlaces && !lines_.contains(place)) place = "other lines";
    Line& line = lines_.try_emplace(place, Line{.offset = end_}).first->second;
    if (++line.count == kReadsOfALongLoop) {
      Warn(place + " has made " + std::to_string(line.count) +
           " blind reads: it reads values from a simulated GPU, which computes nothing, and gets "
           "zeros. If it is in a loop that waits for another value, as `generate` is, give the "
           "loop a fixed length or it will never end");
    }
    std::string text = std::to_string(line.count);
    text = std::string(kCountWidth - text.size(), ' ') + text + " " + place + "\n";
    std::ignore = pwrite(file_, text.data(), text.size(), line.offset);
    end_ = std::max(end_, line.offset + static_cast<off_t>(text.size()));
  }

 private:
  struct Line {
    off_t offset = 0;
    uint64_t count = 0;
  };

  int file_ = -1;
  off_t end_ = 0;
  std::map<std::string, Line> lines_;
};

}  // namespace

void CountBlindRead() {
  std::string place = Place(PythonStack());
  ProcessState<Counts>()->Add(std::move(place));
}

}  // namespace rankmem::simulator
