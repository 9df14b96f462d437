// The handover file is a temporary file that a `rankmem run` process shares with the relays of its
// job. A relay that could not send all its events saves them as a recording, and "hands it over" by
// appending its path to this file. `rankmem run` waits for the relays to exit, and then stores
// those recordings. In this header, "the command" is the `rankmem run` process.
//
// The command owns a HandoverFile, and each relay owns a Handover. Each uses its object from one
// thread. The file holds:
//
//   1 byte    the state of the command, which only the command writes
//   2 texts   the command's id and its aggregator's address, each followed by a zero byte
//   texts     the path of each recording, likewise; relays append these
//
// Each relay holds a shared lock on the file until it exits, which is how the command knows when
// all are done. The file has no name, so it cannot be left behind; relays open it through /proc. A
// relay on another host or in another container cannot, and behaves as if `rankmem run` had not
// started it.
#pragma once

#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace rankmem::relay {

// This variable has the value for the Hello's `command_id`.
inline constexpr const char* kCommandIdVariable = "RANKMEM_COMMAND_ID";

// HandoverFile is the command's side of the file.
class HandoverFile {
 public:
  // `aggregator` is where the job is told to send, or empty.
  explicit HandoverFile(const std::string& aggregator);

  const std::string& command_id() const { return command_id_; }
  // Returns the variables to add to the job's environment.
  std::map<std::string, std::string> variables() const;

  // Asks the relays whose ranks have ended to hand over now, rather than go on sending.
  void NoteCommandEnded();
  bool RelaysAreDone() const;
  // Returns the recordings that relays have handed over. It accepts none after this.
  std::vector<std::filesystem::path> Close();

 private:
  struct CloseFile {
    void operator()(FILE* file) const { std::fclose(file); }
  };

  int fd() const { return file_ ? fileno(file_.get()) : -1; }

  std::string command_id_;
  std::string header_;
  std::unique_ptr<FILE, CloseFile> file_;  // null if there is no temporary folder
};

// Handover is a relay's side of the file.
class Handover {
 public:
  // Takes the lock, if the environment names the file of a command that is still there. The lock is
  // held until the process and its forks have ended.
  static Handover FromEnvironment();

  // These two are false unless `aggregator` is the one that the command chose, since the command
  // stores recordings only there.
  bool IsWantedNow(const std::string& aggregator) const;
  // If this returns true, the command will store the recording or tell the user how to.
  bool Offer(const std::string& aggregator, const std::filesystem::path& recording) const;

 private:
  int fd_ = -1;
  std::string path_;
  std::string command_id_;
};

}  // namespace rankmem::relay
