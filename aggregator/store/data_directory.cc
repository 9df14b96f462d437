#include "aggregator/store/data_directory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "aggregator/model/status_macros.h"
#include "aggregator/store/schema.h"
#include "proto/wire/settings.h"

namespace rankmem::store {
namespace {

constexpr const char* kStoreFile = "rankmem.sqlite";
constexpr const char* kLogFile = "rankmem.sqlite-wal";
constexpr const char* kLockFile = "writer.lock";

// An open file description's lock: it ends with the process, and can be tested without taking it.
flock WriteLock() {
  flock lock{};
  lock.l_type = F_WRLCK;
  return lock;
}

// Returns 0 for a database that is still empty.
absl::StatusOr<int64_t> VersionOf(Database& database, const std::filesystem::path& directory) {
  RANKMEM_ASSIGN_OR_RETURN(const int64_t version, database.Number("PRAGMA user_version"));
  if (version <= kStoreVersion) return version;
  return absl::FailedPreconditionError(
      fmt::format("{} has store version {}, and this rankmem reads up to {}; upgrade rankmem",
                  directory.string(), version, kStoreVersion));
}

// Even a reader has SQLite make a log. Where none is and none can be made, the one file has it all.
Database::Mode ModeToRead(const std::filesystem::path& directory) {
  const auto allows = [&](const char* name, int use) {
    return access((directory / name).c_str(), use) == 0;
  };
  const bool writable = allows(".", W_OK) && allows(kStoreFile, W_OK);
  return writable || allows(kLogFile, F_OK) ? Database::Mode::kExisting : Database::Mode::kFrozen;
}

}  // namespace

std::filesystem::path DefaultDataDirectory() {
  if (auto chosen = wire::Setting("RANKMEM_DATA_DIR"); !chosen.empty()) return chosen;
  return wire::UserFolder("XDG_DATA_HOME", ".local/share");
}

absl::StatusOr<std::unique_ptr<WritableStore>> WritableStore::Open(
    const std::filesystem::path& directory) {
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  const int fd = open((directory / kLockFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644);
  if (fd < 0) {
    return absl::FailedPreconditionError(
        fmt::format("cannot write to {}: {}; choose another with --data-dir", directory.string(),
                    error ? error.message() : std::strerror(errno)));
  }
  std::unique_ptr<WritableStore> store(new WritableStore(fd));
  if (flock lock = WriteLock(); fcntl(fd, F_OFD_SETLK, &lock) != 0) {
    const std::string writer = FindWriter(directory);
    return absl::AlreadyExistsError(fmt::format(
        "another rankmem is writing to {}; choose another --data-dir{}", directory.string(),
        writer.empty() ? "" : ", or send to it with --aggregator " + writer));
  }
  RANKMEM_RETURN_IF_ERROR(store->Advertise(""));

  RANKMEM_ASSIGN_OR_RETURN(Database database,
                           Database::Open(directory / kStoreFile, Database::Mode::kCreate));
  RANKMEM_ASSIGN_OR_RETURN(const int64_t version, VersionOf(database, directory));
  // Readers then never wait for the writer, and a commit survives the death of the process.
  // Large pages hold a step's rows whole, and take fewer system calls.
  RANKMEM_RETURN_IF_ERROR(database.Script(R"sql(
      PRAGMA page_size = 16384; PRAGMA cache_size = -16000; PRAGMA auto_vacuum = INCREMENTAL;
      PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
      PRAGMA journal_size_limit = 16000000; PRAGMA wal_autocheckpoint = 900)sql"));
  if (version == 0) {
    RANKMEM_RETURN_IF_ERROR(database.Script(
        fmt::format("BEGIN; {} PRAGMA user_version = {}; COMMIT", kSchema, kStoreVersion).c_str()));
  }
  store->database_ = std::make_unique<Database>(std::move(database));
  return store;
}

WritableStore::~WritableStore() {
  database_.reset();
  close(lock_);
}

absl::Status WritableStore::Advertise(const std::string& address) const {
  if (ftruncate(lock_, 0) == 0 && pwrite(lock_, address.data(), address.size(), 0) >= 0) {
    return absl::OkStatus();
  }
  return absl::InternalError(fmt::format("cannot write {}: {}", kLockFile, std::strerror(errno)));
}

std::string FindWriter(const std::filesystem::path& directory) {
  const int fd = open((directory / kLockFile).c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return "";
  flock lock = WriteLock();
  const bool held = fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  close(fd);
  std::string address;
  if (held) std::ifstream(directory / kLockFile) >> address;
  return address;
}

absl::StatusOr<Database> OpenSnapshot(const std::filesystem::path& directory) {
  absl::Status no_store = absl::NotFoundError(
      fmt::format("{} holds no runs; record one with `rankmem run`, or name the right --data-dir "
                  "or --aggregator",
                  directory.string()));
  std::error_code error;
  if (!std::filesystem::exists(directory / kStoreFile, error) && !error) return no_store;
  RANKMEM_ASSIGN_OR_RETURN(Database database,
                           Database::Open(directory / kStoreFile, ModeToRead(directory)));
  RANKMEM_RETURN_IF_ERROR(database.Script("PRAGMA query_only = ON; BEGIN"));
  RANKMEM_ASSIGN_OR_RETURN(const int64_t version, VersionOf(database, directory));
  if (version == 0) return no_store;
  return database;
}

}  // namespace rankmem::store
