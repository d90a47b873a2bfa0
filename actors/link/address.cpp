#include "cuelight/actors/link/address.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "cuelight/actors/link/tls_network.h"
#include "cuelight/runtime/support/parse_integer.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// A port that is free on a host's first address may be taken on its second.
constexpr int kMostPortChoices = 8;

bool is_host_character(char c) { return c > ' ' && c < 0x7f && !std::strchr("[]/,", c); }

in_port_t& port_of(Endpoint& endpoint) {
  if (endpoint.storage.ss_family == AF_INET) return reinterpret_cast<sockaddr_in*>(endpoint.get())->sin_port;
  return reinterpret_cast<sockaddr_in6*>(endpoint.get())->sin6_port;
}

// Leaves the port that it got in `endpoint`.
bool start_listening(const Descriptor& socket, Endpoint& endpoint) {
  const auto turn_on = [&](int level, int option) {
    const int on = 1;
    return ::setsockopt(socket.number(), level, option, &on, sizeof(on)) == 0;
  };
  return socket && turn_on(SOL_SOCKET, SO_REUSEADDR) &&
         (endpoint.storage.ss_family != AF_INET6 || turn_on(IPPROTO_IPV6, IPV6_V6ONLY)) &&
         ::bind(socket.number(), endpoint.get(), endpoint.size) == 0 &&
         ::listen(socket.number(), SOMAXCONN) == 0 &&
         ::getsockname(socket.number(), endpoint.get(), &endpoint.size) == 0;
}

// Returns 0 or an errno.
int listen_on_all(const std::vector<Endpoint>& endpoints, ListeningSockets& listening) {
  int error = 0;
  for (Endpoint endpoint : endpoints) {
    port_of(endpoint) = htons(listening.address.port);
    if (start_listening(listening.sockets.emplace_back(open_socket(endpoint)), endpoint)) {
      listening.address.port = ntohs(port_of(endpoint));
      continue;
    }
    error = errno;
    listening.sockets.pop_back();
    if (error != EADDRNOTAVAIL && error != EAFNOSUPPORT) return error;
  }
  return listening.sockets.empty() ? error : 0;
}

}  // namespace

Result<HostAndPort> parse_address(const std::string& address) {
  const auto refusal = [&] {
    return invalid("'{}' is not an address; write HOST:PORT or [IPV6]:PORT, with a port up to 65535",
                   printable(address));
  };
  const size_t colon = address.rfind(':');
  if (colon == std::string::npos) return refusal();

  const auto port = parse_integer<uint16_t>(address.substr(colon + 1));
  if (!port) return refusal();

  HostAndPort parsed{address.substr(0, colon), *port};
  std::string& host = parsed.host;
  const bool has_brackets = host.starts_with('[') && host.ends_with(']');
  if (has_brackets) host = host.substr(1, host.size() - 2);
  const bool has_colon = host.find(':') != std::string::npos;
  if (host.empty() || has_colon != has_brackets || !std::ranges::all_of(host, is_host_character))
    return refusal();
  if (has_brackets && !resolve(parsed, Lookup::kLiteralOnly)) return refusal();
  return parsed;
}

Status check_address(const std::string& address) {
  CUELIGHT_TRY(parse_address(address));
  return {};
}

std::string to_string(const HostAndPort& address) {
  if (address.host.find(':') == std::string::npos) return fmt::format("{}:{}", address.host, address.port);
  return fmt::format("[{}]:{}", address.host, address.port);
}

HostAndPort Endpoint::numeric() const {
  Endpoint copy = *this;
  std::array<char, NI_MAXHOST> host{'?'};
  ::getnameinfo(copy.get(), size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return {host.data(), ntohs(port_of(copy))};
}

Result<std::vector<Endpoint>> resolve(const HostAndPort& address, Lookup lookup) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV | (lookup == Lookup::kLiteralOnly ? AI_NUMERICHOST : 0),
                       .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code =
          ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return unavailable("cannot look up the host: {}",
                       code == EAI_SYSTEM ? system_failure().value().message : ::gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);

  std::vector<Endpoint> endpoints;
  for (; found; found = found->ai_next) {
    Endpoint endpoint{.size = found->ai_addrlen};
    std::memcpy(&endpoint.storage, found->ai_addr, endpoint.size);
    // A hosts file may give an address twice.
    const auto is_same = [&](const Endpoint& other) {
      return other.numeric().host == endpoint.numeric().host;
    };
    if (std::ranges::none_of(endpoints, is_same)) endpoints.push_back(endpoint);
  }
  return endpoints;
}

int open_socket(const Endpoint& endpoint) {
  return ::socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

Result<ListeningSockets> listen_on(const HostAndPort& address) {
  CUELIGHT_ASSIGN(const std::vector<Endpoint> endpoints, resolve(address, Lookup::kMayBlock));
  for (int choice = 1;; ++choice) {
    ListeningSockets listening{.address = address};
    const int error = listen_on_all(endpoints, listening);
    if (!error) return listening;
    if (error != EADDRINUSE) return system_failure(error);
    if (address.port != 0 || choice == kMostPortChoices) return unavailable("the port is in use");
  }
}

Result<ListeningSockets> listen_on(const std::string& address) {
  const auto naming = [&](const Error& error) { return within("cannot listen on " + address, error); };
  if (!address.starts_with(kDescriptorPrefix)) {
    CUELIGHT_ASSIGN(const HostAndPort parsed, parse_address(address));
    Result<ListeningSockets> listening = listen_on(parsed);
    if (!listening) return naming(listening.error());
    return listening;
  }
  const int number = parse_integer<int>(address.substr(kDescriptorPrefix.size())).value_or(-1);
  Endpoint endpoint;
  if (::getsockname(number, endpoint.get(), &endpoint.size) != 0 || ::fcntl(number, F_SETFD, FD_CLOEXEC) != 0)
    return naming(system_failure().value());
  ListeningSockets listening{.address = endpoint.numeric()};
  listening.sockets.emplace_back(number);
  return listening;
}

}  // namespace cuelight
