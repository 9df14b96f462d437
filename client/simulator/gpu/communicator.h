// A Communicator is one rank's end of a simulated NCCL communicator, whose ranks are all on this
// machine.
//
// As in NCCL, an operation returns at once. Each rank posts its input, or the fact that its input
// is unknown, and looks at what the others have posted only if the program reads the output.
//
// A rank that is alone (alone.h) waits for nobody, and takes each other rank's input to equal its
// own.
//
// The program owns it, as an `ncclComm_t`. Like NCCL's own, it is used by one thread at a time,
// apart from `Abort`.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "client/simulator/gpu/message_log.h"
#include "client/simulator/gpu/streams.h"

namespace rankmem::simulator {

// A Buffer is a range of device memory.
struct Buffer {
  const void* start = nullptr;
  uint64_t bytes = 0;
};

class Communicator {
 public:
  // Returns the input that a rank has given to one collective, and waits for it if need be.
  using Inputs = std::function<Value(int rank)>;
  // Computes this rank's output of a collective.
  using Combine = std::function<Value(const Inputs&)>;

  // The ranks that give the same `id` belong together.
  Communicator(std::string id, int size, int rank, int device);

  // Waits for all ranks, and must be called before any operation. It is apart from the constructor
  // so that one thread can make several ranks.
  void Connect();

  // These return false if the job's folder cannot be written.
  bool Collect(Buffer input, Buffer output, Stream stream, Combine combine);
  // This is for a collective in which only `root` has an input.
  bool Distribute(int root, Buffer input, Buffer output, Stream stream, Combine combine);
  bool Send(Buffer input, int peer, Stream stream);
  void Receive(Buffer output, int peer, Stream stream);

  // Sends `message` to all ranks, waits for theirs, and returns them by rank.
  std::vector<Value> Exchange(const std::string& message);

  // Ends the waits for this communicator's other ranks.
  void Abort();

  // Returns an id that no other communicator has, and that is equal on all ranks between two
  // collectives.
  std::string DerivedId() const { return id_ + "." + std::to_string(collectives_); }
  int size() const { return static_cast<int>(peers_.size()); }
  int rank() const { return rank_; }
  int device() const { return device_; }

 private:
  struct Peer {
    std::shared_ptr<MessageLog> collectives;  // what it gives to each collective
    std::shared_ptr<MessageLog> incoming;     // what it sends to this rank
    std::shared_ptr<MessageLog> outgoing;     // what this rank sends to it
    uint64_t received = 0;
  };

  std::string LogName(int sender, const std::string& purpose) const;

  std::string id_;
  int rank_;
  int device_;
  std::vector<Peer> peers_;  // by rank, with this one among them
  uint64_t collectives_ = 0;
};

}  // namespace rankmem::simulator
