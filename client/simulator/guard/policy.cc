#include "client/simulator/guard/policy.h"

#include <algorithm>
#include <cctype>
#include <ranges>
#include <string>
#include <vector>

#include "client/simulator/job/python_stack.h"
#include "client/simulator/job/settings.h"

namespace rankmem::simulator {
namespace {

namespace fs = std::filesystem;

// At most this many entries of a folder are searched for checkpoints.
constexpr int kMaxEntriesSearched = 1000;

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(path, folder).in2 == folder.end();
}

fs::path FolderFrom(const char* variable, const fs::path& otherwise) {
  std::error_code error;
  fs::path folder = Variable(variable).empty() ? otherwise : fs::path(Variable(variable));
  folder = fs::weakly_canonical(fs::absolute(folder, error), error);
  if (error) return "/nonexistent";
  return folder.has_filename() ? folder : folder.parent_path();
}

// Downloads and compiled code belong in these, and have to be found there by later runs.
std::vector<fs::path> Caches() {
  const fs::path home = Variable("HOME");
  const fs::path cache = FolderFrom("XDG_CACHE_HOME", home / ".cache");
  const fs::path hugging_face = FolderFrom("HF_HOME", cache / "huggingface");
  return {
      FolderFrom("HF_HUB_CACHE", hugging_face / "hub"),
      FolderFrom("HF_DATASETS_CACHE", hugging_face / "datasets"),
      FolderFrom("HF_MODULES_CACHE", hugging_face / "modules"),
      FolderFrom("HF_XET_CACHE", hugging_face / "xet"),
      FolderFrom("TORCH_HOME", cache / "torch") / "hub",
      FolderFrom("TORCH_EXTENSIONS_DIR", cache / "torch_extensions"),
      FolderFrom("TORCHINDUCTOR_CACHE_DIR", "/nonexistent"),
      FolderFrom("TRITON_CACHE_DIR", "/nonexistent"),
      FolderFrom("RANKMEM_CACHE_DIR", cache / "rankmem"),
  };
}

bool IsInCache(const fs::path& path) {
  return path.filename() == "__pycache__" || path.parent_path().filename() == "__pycache__" ||
         std::ranges::any_of(Caches(), [&](const auto& cache) { return IsWithin(path, cache); });
}

bool IsAboveCache(const fs::path& folder) {
  return std::ranges::any_of(Caches(), [&](const auto& cache) { return IsWithin(cache, folder); });
}

bool HasWord(std::string_view text, char separator, std::string_view wanted) {
  return std::ranges::any_of(std::views::split(text, separator),
                             [&](const auto& word) { return std::ranges::equal(word, wanted); });
}

// Examples are `model.pt`, `model.safetensors.tmp`, `checkpoint-500` and `ckpt.tar`.
bool IsNamedAsCheckpoint(const fs::path& path) {
  std::string name = path.filename();
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  const std::string extensions = name.substr(std::min(name.find('.'), name.size()));
  const auto has_any = [&](std::initializer_list<std::string_view> wanted) {
    return std::ranges::any_of(wanted, [&](auto word) { return HasWord(extensions, '.', word); });
  };
  if (has_any({"py", "pyc", "sh", "log", "md"})) return false;
  return name.starts_with("checkpoint") || name.starts_with("ckpt") ||
         has_any({"pt", "pth", "ckpt", "safetensors", "distcp", "bin", "gguf", "onnx", "nemo"});
}

bool HasCheckpointWithin(const fs::path& folder, int depth) {
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                         error);
  for (int count = 0; entry != fs::end(entry) && count < kMaxEntriesSearched; ++count) {
    if (IsNamedAsCheckpoint(*entry)) return true;
    if (entry.depth() + 1 == depth) entry.disable_recursion_pending();
    entry.increment(error);
  }
  return false;
}

bool IsTemporaryFolder(const fs::path& folder) {
  return folder == FolderFrom("TMPDIR", "/tmp") || folder == "/tmp" || folder == "/dev/shm";
}

// Programs write all sorts of things to these, so a checkpoint among them proves nothing.
bool IsGeneralFolder(const fs::path& folder) {
  return IsTemporaryFolder(folder) || IsWithin(Variable(kGuardVariable), folder) ||
         IsWithin(Variable("HOME"), folder);
}

// If `out/` has `step-10/model.pt`, this is true of `latest`, `step-20` and `step-10/rng` in it.
bool IsAmongCheckpoints(const fs::path& path) {
  const fs::path folder = path.parent_path();
  if (IsGeneralFolder(folder)) return false;
  return IsNamedAsCheckpoint(folder) || HasCheckpointWithin(folder, /*depth=*/2) ||
         (!IsGeneralFolder(folder.parent_path()) &&
          HasCheckpointWithin(folder.parent_path(), /*depth=*/1));
}

// `torch.save`, `save_file`, `save_pretrained` and `_save_checkpoint` all have this word.
bool IsPythonSaving() {
  return std::ranges::any_of(
      PythonStack(), [](const PythonFrame& frame) { return HasWord(frame.function, '_', "save"); });
}

// SQLite applies a journal to the database beside it, so the two must be treated alike.
bool IsJournalOfKeptDatabase(const fs::path& path) {
  const std::string& name = path.native();
  if (!name.ends_with("-journal") && !name.ends_with("-wal") && !name.ends_with("-shm"))
    return false;
  const fs::path database = name.substr(0, name.rfind('-'));
  std::error_code error;
  return !fs::exists(database, error) || MustKeep(database);
}

}  // namespace

bool IsBeyondGuard(const fs::path& path) {
  return IsWithin(path, "/proc") || IsWithin(path, "/sys") ||
         (IsWithin(path, "/dev") && path != "/dev" && !IsWithin(path, "/dev/shm")) ||
         IsWithin(path, JobSettings().folder);
}

bool MustKeep(const fs::path& path) {
  return (IsOlderThanJob(path, JobSettings().folder) || IsNamedAsCheckpoint(path) ||
          IsAmongCheckpoints(path)) &&
         !IsInCache(path);
}

bool MayBeCheckpoint(const fs::path& path, bool is_folder) {
  if (IsInCache(path) || IsAboveCache(path)) return false;
  // A temporary folder may be for sockets, which cannot be held back.
  const bool is_temporary = is_folder && IsTemporaryFolder(path.parent_path());
  return IsNamedAsCheckpoint(path) || IsJournalOfKeptDatabase(path) || IsAmongCheckpoints(path) ||
         (!is_temporary && IsPythonSaving());
}

}  // namespace rankmem::simulator
