#include "client/simulator/gpu/usage_table.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "client/simulator/job/process_state.h"
#include "client/simulator/job/settings.h"
#include "client/simulator/job/warnings.h"

namespace rankmem::simulator {
namespace {

constexpr int kMaxProcesses = 1024;

struct Table {
  int rows_ever_used;
  std::array<std::array<uint64_t, kMaxGpus>, kMaxProcesses> bytes;
};

// A lock on byte n of the file claims row n. One on the byte after those guards the whole table.
constexpr int kTableLock = kMaxProcesses;

uint64_t Sum(const std::vector<ProcessMemory>& rows) {
  uint64_t bytes = 0;
  for (const ProcessMemory& row : rows) bytes += row.bytes;
  return bytes;
}

class UsageTable {
 public:
  bool Take(int gpu, uint64_t bytes) {
    const TableLock lock(*this);
    if (!ClaimRow() || bytes > JobSettings().capacity_bytes - Sum(Rows(gpu))) return false;
    table_->bytes[row_][gpu] += bytes;
    return true;
  }

  void Return(int gpu, uint64_t bytes) {
    const TableLock lock(*this);
    if (row_ >= 0) table_->bytes[row_][gpu] -= bytes;
  }

  // Every process that has a row, with what it holds on `gpu`.
  std::vector<ProcessMemory> Read(int gpu) {
    const TableLock lock(*this);
    return Rows(gpu);
  }

 private:
  class TableLock {
   public:
    explicit TableLock(UsageTable& owner) : owner_(owner) {
      owner_.Open();
      while (!owner_.Lock(F_SETLKW, F_WRLCK, kTableLock) && errno == EINTR) {
      }
    }
    TableLock(const TableLock&) = delete;
    TableLock& operator=(const TableLock&) = delete;
    ~TableLock() { owner_.Lock(F_SETLK, F_UNLCK, kTableLock); }

   private:
    UsageTable& owner_;
  };

  void Open() {
    if (table_) return;
    const std::filesystem::path path = JobSettings().folder / kUsageFile;
    file_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void* memory = posix_fallocate(file_, 0, sizeof(Table)) == 0
                       ? mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0)
                       : MAP_FAILED;
    if (memory == MAP_FAILED) {
      Warn("cannot write " + path.string() +
           ", where the simulator counts GPU memory, so allocations on the GPUs may fail. Set "
           "TMPDIR to a writable folder with free space");
    }
    table_ = memory == MAP_FAILED ? new Table{} : static_cast<Table*>(memory);
  }

  static flock LockOn(int byte, int16_t type) {
    return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1, .l_pid = 0};
  }

  bool Lock(int command, int16_t type, int byte) const {
    flock lock = LockOn(byte, type);
    return fcntl(file_, command, &lock) == 0;
  }

  bool ClaimRow() {
    for (int row = 0; row_ < 0 && row < kMaxProcesses; ++row) {
      if (!Lock(F_SETLK, F_WRLCK, row)) continue;
      row_ = row;
      table_->bytes[row] = {};
      table_->rows_ever_used = std::max(table_->rows_ever_used, row + 1);
    }
    return row_ >= 0;
  }

  std::vector<ProcessMemory> Rows(int gpu) const {
    std::vector<ProcessMemory> rows;
    for (int row = 0; row < table_->rows_ever_used; ++row) {
      flock lock = LockOn(row, F_WRLCK);
      if (row == row_) {  // the kernel does not report a process's own locks to it
        rows.push_back({getpid(), table_->bytes[row][gpu]});
      } else if (fcntl(file_, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) {
        rows.push_back({lock.l_pid, table_->bytes[row][gpu]});
      }
    }
    return rows;
  }

  int file_ = -1;  // never closed, since that would drop the locks
  Table* table_ = nullptr;
  int row_ = -1;
};

}  // namespace

bool TakeGpuBytes(int gpu, uint64_t bytes) { return ProcessState<UsageTable>()->Take(gpu, bytes); }

void ReturnGpuBytes(int gpu, uint64_t bytes) { ProcessState<UsageTable>()->Return(gpu, bytes); }

std::vector<ProcessMemory> ProcessesOn(int gpu) {
  std::vector<ProcessMemory> rows = ProcessState<UsageTable>()->Read(gpu);
  std::erase_if(rows, [](const ProcessMemory& row) { return row.bytes == 0; });
  return rows;
}

uint64_t UsedBytes(int gpu) { return Sum(ProcessesOn(gpu)); }

bool IsUsingGpus(pid_t process) {
  return std::ranges::count(ProcessState<UsageTable>()->Read(0), process, &ProcessMemory::process) >
         0;
}

}  // namespace rankmem::simulator
