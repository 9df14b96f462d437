#include "service/rpc/address.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "aggregator/model/status_macros.h"

namespace rankmem::rpc {
namespace {

// Returns 0 or an errno.
int TryToBind(const addrinfo& place) {
  const int fd = socket(place.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return errno;
  const int on = 1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error = bind(fd, place.ai_addr, place.ai_addrlen) == 0 ? 0 : errno;
  close(fd);
  return error;
}

// Of a name's addresses, every client tries the IPv4 one.
const addrinfo* Preferred(const addrinfo* places) {
  for (const addrinfo* place = places; place; place = place->ai_next) {
    if (place->ai_family == AF_INET) return place;
  }
  return places;
}

}  // namespace

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

absl::StatusOr<Address> ParseAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  Address address{text.substr(0, colon)};
  const bool bracketed = address.host.starts_with('[') && address.host.ends_with(']');
  if (bracketed) address.host = address.host.substr(1, address.host.size() - 2);
  const bool sound = colon != std::string::npos && !address.host.empty() &&
                     address.host.find_first_of(bracketed ? "/ " : "/ :") == std::string::npos &&
                     absl::SimpleAtoi(text.substr(colon + 1), &address.port) && address.port >= 0 &&
                     address.port <= 65535;
  if (sound) return address;
  return absl::InvalidArgumentError(
      fmt::format("'{}' is not an address; write HOST:PORT, such as 127.0.0.1:7460", text));
}

absl::StatusOr<Address> FindListenAddress(const std::string& text, std::string_view flag,
                                          const absl::Status& exposure) {
  RANKMEM_ASSIGN_OR_RETURN(Address address, ParseAddress(text));
  const auto failure = [&](const char* cause) {
    return absl::UnavailableError(
        fmt::format("cannot listen on {}: {}; choose another address with {}", text, cause, flag));
  };
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found);
      error != 0) {
    return failure(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> places(found, freeaddrinfo);
  const addrinfo& place = *Preferred(found);

  std::array<char, NI_MAXHOST> host{};
  getnameinfo(place.ai_addr, place.ai_addrlen, host.data(), host.size(), nullptr, 0,
              NI_NUMERICHOST);
  address.host = host.data();
  if (!address.IsLoopback()) RANKMEM_RETURN_IF_ERROR(exposure);
  if (const int error = TryToBind(place); error != 0) return failure(std::strerror(error));
  return address;
}

}  // namespace rankmem::rpc
