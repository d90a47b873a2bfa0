#pragma once

#include "cuelight/actors/link/framing.h"
#include "cuelight/actors/link/tls_socket.h"

namespace cuelight {

// Frames and heartbeats over a socket that has passed the handshake. Each call does a bounded amount of
// work, and an error is the connection's end.
class Connection {
 public:
  // `queued` holds what was sent during the dial.
  Connection(std::unique_ptr<TlsSocket> socket, FrameEncoder queued, size_t most_payload_bytes)
      : socket_(std::move(socket)), encoder_(std::move(queued)), decoder_(most_payload_bytes) {}

  int socket() const { return socket_->number(); }

  Status send(Frame frame);
  void withdraw(uint64_t tag) { encoder_.withdraw(tag); }
  bool wants_to_write() const { return socket_->has_unsent() || !encoder_.is_empty(); }
  void write();
  // Frames that were whole before an error are added too.
  Status read(std::vector<Frame>& frames);
  // It counts ticks and not time, so that a process that was itself stopped does not blame its peers.
  Status tick();
  // For how many more ticks it lasts once the peer is silent.
  void set_grace(uint32_t ticks) { grace_ticks_ = ticks; }
  // Whether the last tick began the grace period.
  bool has_just_fallen_silent() const;
  // Sends what is queued and has no tag, and then the end, which the peer answers with its own.
  void close();

 private:
  std::unique_ptr<TlsSocket> socket_;
  FrameEncoder encoder_;
  FrameDecoder decoder_;
  bool has_written_in_tick_ = false;
  bool is_keeping_up_ = true;
  bool is_closing_ = false;
  bool has_finished_ = false;
  uint64_t progress_at_tick_ = 0;
  int64_t missed_ticks_ = 0;
  int64_t grace_ticks_ = 0;
};

}  // namespace cuelight
