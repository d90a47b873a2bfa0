#include "cuelight/actors/link/connection.h"

#include <utility>

namespace cuelight {
namespace {

// A fraction of a millisecond's work, so other links do not wait long.
constexpr size_t kBytesPerTurn = 4 * kChunkBytes;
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
  // What has been encrypted cannot be withdrawn, so a socket that does not keep up gets little.
  const size_t turn = is_keeping_up_ ? kBytesPerTurn : kChunkBytes;
  size_t taken = 0;
  while (taken < turn) {
    const std::span<const std::byte> bytes = encoder_.take(kChunkBytes);
    if (bytes.empty()) break;
    socket_->write(bytes);
    taken += bytes.size();
    has_written_in_tick_ = true;
  }
  if (is_closing_ && encoder_.is_empty() && !std::exchange(has_finished_, true)) socket_->finish();
  const bool is_flushed = socket_->flush();
  if (taken >= kChunkBytes) is_keeping_up_ = is_flushed;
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
  if (missed_ticks_ >= (is_closing_ ? kMostStalledTicks : kMostMissedTicks + grace_ticks_)) {
    return failure(ErrorKind::kTimedOut, "it missed {} heartbeats, so it has stopped or is cut off",
                   missed_ticks_);
  }
  if (!has_written_in_tick_ && !is_closing_ && !wants_to_write()) {
    encoder_.push_heartbeat();
    write();
  }
  has_written_in_tick_ = false;
  return {};
}

bool Connection::has_just_fallen_silent() const { return !is_closing_ && missed_ticks_ == kMostMissedTicks; }

void Connection::close() {
  encoder_.withdraw(std::nullopt);
  is_closing_ = true;
  missed_ticks_ = 0;
  progress_at_tick_ = socket_->bytes_delivered();
  write();
}

}  // namespace cuelight
