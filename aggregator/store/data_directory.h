// A data directory holds the store, which one aggregator writes and any number of others read.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <memory>
#include <string>

#include "aggregator/store/database.h"

namespace rankmem::store {

inline constexpr int kStoreVersion = 1;

// RANKMEM_DATA_DIR, else `rankmem` in the user's XDG data folder.
std::filesystem::path DefaultDataDirectory();

// The right to write a data directory, for as long as this lives.
class WritableStore {
 public:
  // Creates what is missing. An AlreadyExistsError means that another process is writing it.
  static absl::StatusOr<std::unique_ptr<WritableStore>> Open(
      const std::filesystem::path& directory);

  WritableStore(const WritableStore&) = delete;
  WritableStore& operator=(const WritableStore&) = delete;
  ~WritableStore();

  Database& database() { return *database_; }

  // Says where the writer can be reached; see FindWriter.
  absl::Status Advertise(const std::string& address) const;

 private:
  explicit WritableStore(int lock) : lock_(lock) {}

  int lock_;
  std::unique_ptr<Database> database_;
};

// The HOST:PORT of the aggregator that is writing `directory`, or the empty string.
std::string FindWriter(const std::filesystem::path& directory);

// The connection sees the store as it is now, whatever is written later.
absl::StatusOr<Database> OpenSnapshot(const std::filesystem::path& directory);

}  // namespace rankmem::store
