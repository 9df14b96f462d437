#include "aggregator/model/endings.h"

#include <fmt/format.h>

#include <csignal>

namespace rankmem {
namespace {

std::string SignalName(uint32_t signal) {
  switch (signal) {
    case SIGHUP:
      return "SIGHUP";
    case SIGINT:
      return "SIGINT";
    case SIGTERM:
      return "SIGTERM";
    case SIGKILL:
      return "SIGKILL";
    case SIGSEGV:
      return "SIGSEGV";
    case SIGABRT:
      return "SIGABRT";
    case SIGBUS:
      return "SIGBUS";
    default:
      return fmt::format("signal {}", signal);
  }
}

}  // namespace

bool WasAskedToStop(const v1::Rank& rank) {
  return rank.signal() == SIGTERM || rank.signal() == SIGINT || rank.signal() == SIGHUP;
}

std::string HowItVanished(const v1::Rank& rank) {
  if (WasAskedToStop(rank)) return "was stopped by " + SignalName(rank.signal());
  if (!rank.has_signal()) return "stopped without exiting normally";
  if (rank.signal() == 0) return "exited without cleaning up, as with os._exit";
  return fmt::format("stopped without exiting normally ({})", SignalName(rank.signal()));
}

}  // namespace rankmem
