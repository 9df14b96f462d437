#include "client/simulator/gpu/communicator.h"

#include <unistd.h>

#include <set>
#include <utility>

#include "client/simulator/gpu/alone.h"
#include "client/simulator/gpu/devices.h"
#include "client/simulator/job/warnings.h"

namespace rankmem::simulator {
namespace {

// An operation that is being captured runs only when its graph is replayed, and replays send
// nothing here. So it posts no message, and leaves its output unknown.
bool IsDeferredToReplay(Stream stream, Buffer output) {
  if (CaptureId(stream) == 0) return false;
  ForgetValues(AddressOf(output.start), output.bytes);
  return true;
}

void CollectAlone(int ranks, Buffer input, Buffer output, Communicator::Combine combine) {
  // A reduction has the inputs of all ranks in memory at once.
  const bool is_small = input.bytes * ranks <= 4 * kMaxKnownBytes;
  PromiseValue(AddressOf(output.start), output.bytes,
               [combine = std::move(combine),
                own = is_small ? ReadValue(AddressOf(input.start), input.bytes) : std::nullopt] {
                 return combine([&](int /*rank*/) { return own; });
               });
}

}  // namespace

Communicator::Communicator(std::string id, int size, int rank, int device)
    : id_(std::move(id)), rank_(rank), device_(device), peers_(size) {
  if (IsAlone()) return;
  MessageLog(LogName(rank, "hello"), 0)
      .Post(std::to_string(getpid()) + " " + std::to_string(GpuOf(device)));
}

std::string Communicator::LogName(int sender, const std::string& purpose) const {
  return id_ + "-" + std::to_string(sender) + "-" + purpose;
}

void Communicator::Connect() {
  if (IsAlone()) return;
  std::set<int> gpus;
  for (int rank = 0; rank < size(); ++rank) {
    const std::string hello = MessageLog(LogName(rank, "hello"), 0).Read(0).value_or("0 0");
    const pid_t process = std::stoi(hello);
    gpus.insert(std::stoi(hello.substr(hello.find(' '))));
    peers_[rank] = {
        .collectives = std::make_shared<MessageLog>(LogName(rank, "all"), process),
        .incoming = std::make_shared<MessageLog>(LogName(rank, std::to_string(rank_)), process),
        .outgoing = std::make_shared<MessageLog>(LogName(rank_, std::to_string(rank)), getpid()),
    };
  }
  if (rank_ == 0 && gpus.size() < peers_.size())
    Warn(
        "two ranks of a process group use the same GPU. The simulation goes on, but the real NCCL "
        "would fail. Call torch.cuda.set_device(local_rank) in each rank");
}

bool Communicator::Collect(Buffer input, Buffer output, Stream stream, Combine combine) {
  if (IsDeferredToReplay(stream, output)) return true;
  if (IsAlone()) {
    CollectAlone(size(), input, output, std::move(combine));
    return true;
  }
  const uint64_t number = collectives_++;
  if (!peers_[rank_].collectives->Post(ReadValue(AddressOf(input.start), input.bytes)))
    return false;
  std::vector<std::shared_ptr<MessageLog>> logs;
  for (const Peer& peer : peers_) {
    logs.push_back(peer.collectives);
    WaitForMessage(stream, peer.collectives, number);
  }
  Inputs inputs = [logs, number](int rank) { return logs[rank]->Read(number); };
  PromiseValue(AddressOf(output.start), output.bytes,
               [combine = std::move(combine), inputs] { return combine(inputs); });
  return true;
}

bool Communicator::Distribute(int root, Buffer input, Buffer output, Stream stream,
                              Combine combine) {
  if (rank_ == root || !IsAlone())
    return Collect(rank_ == root ? input : Buffer{}, output, stream, std::move(combine));
  // Without a message the rank keeps what it has. DDP's checks expect just that from the root.
  Deliver(AddressOf(output.start), output.bytes);
  return true;
}

bool Communicator::Send(Buffer input, int peer, Stream stream) {
  if (IsAlone()) return true;
  return IsDeferredToReplay(stream, {}) ||
         peers_[peer].outgoing->Post(ReadValue(AddressOf(input.start), input.bytes));
}

void Communicator::Receive(Buffer output, int peer, Stream stream) {
  if (IsAlone()) {
    if (!Deliver(AddressOf(output.start), output.bytes))
      ForgetValues(AddressOf(output.start), output.bytes);
    return;
  }
  if (IsDeferredToReplay(stream, output)) return;
  const std::shared_ptr<MessageLog> log = peers_[peer].incoming;
  const uint64_t number = peers_[peer].received++;
  WaitForMessage(stream, log, number);
  PromiseValue(AddressOf(output.start), output.bytes, [log, number] { return log->Read(number); });
}

std::vector<Value> Communicator::Exchange(const std::string& message) {
  const uint64_t number = collectives_++;
  std::vector<Value> messages(peers_.size());
  if (!peers_[rank_].collectives->Post(message)) return messages;
  for (int rank = 0; rank < size(); ++rank) messages[rank] = peers_[rank].collectives->Read(number);
  return messages;
}

void Communicator::Abort() {
  for (const Peer& peer : peers_) {
    if (!peer.collectives) continue;
    peer.collectives->Abort();
    peer.incoming->Abort();
  }
}

}  // namespace rankmem::simulator
