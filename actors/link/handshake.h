#pragma once

#include <poll.h>

#include <array>

#include "cuelight/actors/link/tls_socket.h"

namespace cuelight {

// Raise it when the framing changes, or a message changes its meaning.
constexpr uint32_t kProtocolVersion = 3;

// TLS's handshake, and then a greeting from each end.
class Handshake {
 public:
  Handshake(int socket, TlsSocket::Role role, std::shared_ptr<const ClusterKeys> keys)
      : socket_(std::make_unique<TlsSocket>(socket, role, std::move(keys))), role_(role) {}

  pollfd wanted() const;
  // True once the peer has passed. After an error the peer has been told what it can be.
  Result<bool> advance();
  bool has_received() const { return socket_->bytes_received() > 0; }
  std::unique_ptr<TlsSocket> take_socket() { return std::move(socket_); }

 private:
  struct Greeting {
    std::array<char, 8> magic = {'c', 'u', 'e', 'l', 'i', 'g', 'h', 't'};
    uint32_t version = kProtocolVersion;
  };

  Result<bool> exchange_greetings();

  std::unique_ptr<TlsSocket> socket_;
  TlsSocket::Role role_;
  bool has_greeted_ = false;
  Greeting theirs_;
  size_t bytes_received_ = 0;
};

}  // namespace cuelight
