#include "cuelight/actors/link/socket_set.h"

#include <sys/epoll.h>

#include <array>

namespace cuelight {
namespace {

bool watch_events(const Descriptor& set, int operation, int watched, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = watched}};
  return ::epoll_ctl(set.number(), operation, watched, &event) == 0;
}

}  // namespace

SocketSet::SocketSet()
    : sockets_(::epoll_create1(EPOLL_CLOEXEC)), unpolled_(::epoll_create1(EPOLL_CLOEXEC)) {}

Result<std::shared_ptr<SocketSet>> SocketSet::create() {
  auto set = std::make_shared<SocketSet>();
  if (set->sockets_ && set->unpolled_ &&
      watch_events(set->unpolled_, EPOLL_CTL_ADD, set->sockets_.number(), EPOLLIN))
    return set;
  return within("cannot watch sockets", system_failure().value());
}

Status SocketSet::add(int socket, Handler handler) {
  const std::lock_guard lock(mutex_);
  if (!watch_events(sockets_, EPOLL_CTL_ADD, socket, EPOLLIN))
    return within("cannot watch its socket", system_failure().value());
  handlers_[socket] = std::make_shared<Handler>(std::move(handler));
  return {};
}

void SocketSet::want_writes(int socket, bool wanted) const {
  watch_events(sockets_, EPOLL_CTL_MOD, socket, wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void SocketSet::remove(int socket) {
  const std::lock_guard lock(mutex_);
  if (handlers_.erase(socket) > 0) watch_events(sockets_, EPOLL_CTL_DEL, socket, 0);
}

bool SocketSet::begin_polling() {
  if (is_polled_.exchange(true)) return false;
  watch_events(unpolled_, EPOLL_CTL_MOD, sockets_.number(), 0);
  return true;
}

void SocketSet::end_polling() {
  watch_events(unpolled_, EPOLL_CTL_MOD, sockets_.number(), EPOLLIN);
  is_polled_ = false;
}

bool SocketSet::poll() {
  constexpr int kSocketsPerCall = 8;  // The kernel takes the ready ones in turn.
  std::array<epoll_event, kSocketsPerCall> events{};
  const int count = ::epoll_wait(sockets_.number(), events.data(), kSocketsPerCall, 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    std::unique_lock lock(mutex_);
    const auto found = handlers_.find(int{event.data.fd});
    if (found == handlers_.end()) continue;
    const std::shared_ptr<const Handler> handler = found->second;
    lock.unlock();
    (*handler)({.can_read = (event.events & ~EPOLLOUT) != 0, .can_write = (event.events & EPOLLOUT) != 0});
  }
  return count > 0;
}

}  // namespace cuelight
