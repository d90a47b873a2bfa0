#include "cuelight/actors/link/handshake.h"

#include <utility>

namespace cuelight {

pollfd Handshake::wanted() const {
  return {socket_->number(), static_cast<short>(POLLIN | (socket_->has_unsent() ? POLLOUT : 0))};
}

Result<bool> Handshake::advance() {
  socket_->allow_reads();
  Result<bool> has_passed = exchange_greetings();
  if (!has_passed) socket_->finish();
  socket_->flush();
  return has_passed;
}

Result<bool> Handshake::exchange_greetings() {
  CUELIGHT_ASSIGN(const bool is_secure, socket_->advance_handshake());
  if (!is_secure) return false;

  const Greeting ours;
  if (!std::exchange(has_greeted_, true)) socket_->write(std::as_bytes(std::span(&ours, 1)));
  while (bytes_received_ < sizeof(theirs_)) {
    CUELIGHT_ASSIGN(const size_t count,
                    socket_->read(std::as_writable_bytes(std::span(&theirs_, 1)).subspan(bytes_received_)));
    if (count == 0) return false;
    bytes_received_ += count;
  }

  if (theirs_.magic != ours.magic) {
    return invalid("it is not a cuelight {} (it sent another greeting)",
                   role_ == TlsSocket::Role::kDialer ? "worker" : "client");
  }
  if (theirs_.version != ours.version) {
    return invalid("it speaks protocol version {}, and this end version {}; run the same cuelight at both",
                   theirs_.version, ours.version);
  }
  return true;
}

}  // namespace cuelight
