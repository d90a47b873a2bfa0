#pragma once

#include <sys/socket.h>

#include <list>
#include <string>
#include <vector>

#include "cuelight/messages/result.h"
#include "cuelight/runtime/support/descriptor.h"

namespace cuelight {

struct HostAndPort {
  std::string host;  // Without brackets.
  uint16_t port = 0;
};

Result<HostAndPort> parse_address(const std::string& address);
std::string to_string(const HostAndPort& address);

struct Endpoint {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  HostAndPort numeric() const;
};

enum class Lookup : uint8_t { kLiteralOnly, kMayBlock };
// At least one.
Result<std::vector<Endpoint>> resolve(const HostAndPort& address, Lookup lookup);

// A socket that does not block and that no child inherits, or -1.
int open_socket(const Endpoint& endpoint);

struct ListeningSockets {
  std::list<Descriptor> sockets;  // One for each of the host's addresses that this machine has.
  HostAndPort address;            // With the port that they got.
};

Result<ListeningSockets> listen_on(const HostAndPort& address);

// Before a descriptor's number, in place of "HOST:PORT": a socket that listens already and does not block.
constexpr std::string_view kDescriptorPrefix = "fd/";
// Takes either form, and owns the descriptor of the second.
Result<ListeningSockets> listen_on(const std::string& address);

}  // namespace cuelight
