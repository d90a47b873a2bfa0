#include "cuelight/actors/link/connection.h"

#include <utility>

namespace cuelight {
namespace {

// All that a link buffers. A fraction of a millisecond's work, so other links do not wait long.
constexpr size_t kBytesPerWrite = 256 << 10;
// A live peer is never quiet for more than two.
constexpr int kMostMissedTicks = 5;
// In which the peer of a closing link took nothing.
constexpr int kMostStalledTicks = 3;

}  // namespace

Status Connection::send(Frame frame) {
  const bool is_waiting_to_write = wants_to_write();
  const Status queued = encoder_.push(std::move(frame));
  if (!queued) return within("cannot send", queued.error());
  if (!is_waiting_to_write) write();
  return {};
}

void Connection::write() {
  if (!socket_->flush()) return;
  for (size_t room = kBytesPerWrite; room > 0;) {
    const std::span<const std::byte> bytes = encoder_.take(room);
    if (bytes.empty()) break;
    socket_->write(bytes);
    room -= bytes.size();
    has_written_in_tick_ = true;
  }
  if (is_closing_ && encoder_.is_empty() && !std::exchange(has_finished_, true)) socket_->finish();
  socket_->flush();
}

Status Connection::read(std::vector<Frame>& frames) {
  socket_->allow_reads();
  while (true) {
    CUELIGHT_ASSIGN(const size_t count, socket_->read(decoder_.space()));
    if (count == 0) return {};
    if (is_closing_) continue;
    const Status decoded = decoder_.filled(count, frames);
    if (!decoded) return within("refused what it sent", decoded.error());
  }
}

Status Connection::tick() {
  const uint64_t progress = is_closing_ ? socket_->bytes_delivered() : socket_->bytes_received();
  missed_ticks_ = std::exchange(progress_at_tick_, progress) == progress ? missed_ticks_ + 1 : 0;
  if (missed_ticks_ >= (is_closing_ ? kMostStalledTicks : kMostMissedTicks)) {
    return unavailable("it missed {} heartbeats, so it has stopped or is cut off", missed_ticks_);
  }
  if (!has_written_in_tick_ && !is_closing_ && !wants_to_write()) {
    encoder_.push_heartbeat();
    write();
  }
  has_written_in_tick_ = false;
  return {};
}

void Connection::close() {
  is_closing_ = true;
  missed_ticks_ = 0;
  progress_at_tick_ = socket_->bytes_delivered();
  write();
}

}  // namespace cuelight
