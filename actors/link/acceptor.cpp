#include "cuelight/actors/link/acceptor.h"

#include <algorithm>

namespace cuelight {
namespace {

// Twice the dials of 64 hosts at once, yet a few megabytes and an eighth of the usual limit on descriptors.
constexpr size_t kMostPendingPeers = 128;
// A socket that cannot accept stays readable, and polling it would keep a core busy.
constexpr std::chrono::milliseconds kAcceptPause{100};
// Closing with bytes unread resets the connection, which may cost the peer our reason. So we read on a
// little.
constexpr int kMostReadsAfterRefusal = 4;
constexpr int kMostRefusalsLoggedASecond = 10;

}  // namespace

Acceptor::Acceptor(ListeningSockets listening, std::shared_ptr<const ClusterKeys> keys,
                   std::chrono::milliseconds limit, Log log, Admit admit)
    : listening_(std::move(listening)),
      keys_(std::move(keys)),
      limit_(limit),
      log_(std::move(log)),
      admit_(std::move(admit)) {}

void Acceptor::add_wanted(std::vector<pollfd>& polled) const {
  for (const PendingPeer& pending : pending_) polled.push_back(pending.handshake.wanted());
  for (const Descriptor& socket : listening_.sockets)
    polled.push_back({paused_until_ ? -1 : socket.number(), POLLIN});
}

Acceptor::Clock::time_point Acceptor::due() const {
  const Clock::time_point never = Clock::time_point::max();
  return std::min(paused_until_.value_or(never), pending_.empty() ? never : pending_.front().deadline);
}

void Acceptor::advance(std::span<const pollfd>& polled) {
  const auto next_is_ready = [&] { return std::exchange(polled, polled.subspan(1)).front().revents != 0; };
  for (auto pending = pending_.begin(); pending != pending_.end();) {
    pending = serve(*pending, next_is_ready()) ? std::next(pending) : pending_.erase(pending);
  }
  if (paused_until_ && Clock::now() >= *paused_until_) paused_until_.reset();
  // One a round, so that a flood cannot push a peer out before it has been served.
  for (const Descriptor& socket : listening_.sockets) {
    if (next_is_ready()) accept(socket);
  }
}

bool Acceptor::serve(PendingPeer& pending, bool is_ready) {
  if (is_ready && pending.is_refused) {
    std::array<char, 4096> dropped;
    if (::recv(pending.handshake.wanted().fd, dropped.data(), dropped.size(), 0) <= 0) return false;
    if (++pending.reads_since_refusal == kMostReadsAfterRefusal) return false;
  } else if (is_ready) {
    const Result<bool> has_passed = pending.handshake.advance();
    if (!has_passed) {
      refuse(pending, has_passed.error().message);
    } else if (*has_passed) {
      admit_(pending.handshake.take_socket(), pending.address);
      return false;
    }
  }
  if (Clock::now() < pending.deadline) return true;
  refuse(pending, "it did not shake hands in time");
  return false;
}

void Acceptor::accept(const Descriptor& socket) {
  Endpoint peer;
  const int accepted = ::accept4(socket.number(), peer.get(), &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (accepted >= 0) {
    if (pending_.size() == kMostPendingPeers) make_room();
    pending_.push_back({Handshake(accepted, TlsSocket::Role::kListener, keys_), to_string(peer.numeric()),
                        Clock::now() + limit_});
  } else if ((errno == EMFILE || errno == ENFILE) && !pending_.empty()) {
    make_room();
  } else if (errno != EAGAIN && errno != ECONNABORTED) {
    paused_until_ = Clock::now() + kAcceptPause;
  }
}

// The newer half is safe, as a real client too is silent at first.
void Acceptor::make_room() {
  const auto newer = std::next(pending_.begin(), std::ssize(pending_) / 2);
  auto dropped = std::find_if(pending_.begin(), newer, [](const PendingPeer& pending) {
    return pending.is_refused || !pending.handshake.has_received();
  });
  if (dropped == newer) dropped = pending_.begin();
  refuse(*dropped, "it had not shaken hands when its place was needed");
  pending_.erase(dropped);
}

void Acceptor::refuse(PendingPeer& pending, std::string_view reason) {
  if (std::exchange(pending.is_refused, true)) return;
  if (const Clock::time_point now = Clock::now(); now >= log_second_end_) {
    log_second_end_ = now + std::chrono::seconds(1);
    refusals_in_second_ = 0;
  }
  if (++refusals_in_second_ > kMostRefusalsLoggedASecond) return;
  log_.write(LogLevel::kInfo, "refused a link from {}: {}{}", pending.address, reason,
             refusals_in_second_ == kMostRefusalsLoggedASecond
                 ? " (no more refusals are logged in this second)"
                 : "");
}

}  // namespace cuelight
