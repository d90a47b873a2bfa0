#include "cuelight/actors/link/handshake_thread.h"

#include <pthread.h>
#include <sys/eventfd.h>

namespace cuelight {
namespace {

// After poll has failed for want of memory or descriptors.
constexpr std::chrono::milliseconds kPollPause{100};

int milliseconds_until(Dial::Clock::time_point due) {
  if (due == Dial::Clock::time_point::max()) return -1;
  return std::max<int>(0, std::chrono::ceil<std::chrono::milliseconds>(due - Dial::Clock::now()).count());
}

}  // namespace

Result<std::shared_ptr<HandshakeThread>> HandshakeThread::start() {
  auto bell = std::make_shared<Descriptor>(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!*bell) return within("cannot start the network", system_failure().value());
  try {
    return std::make_shared<HandshakeThread>(std::move(bell));
  } catch (const std::system_error& error) {
    return unavailable("cannot start the network's thread: {}", error.what());
  }
}

HandshakeThread::HandshakeThread(std::shared_ptr<Descriptor> bell)
    : bell_(std::move(bell)),
      ring_([bell = bell_] { ::eventfd_write(bell->number(), 1); }),
      thread_(&HandshakeThread::serve, this) {
  pthread_setname_np(thread_.native_handle(), "cuelight.door");
}

void HandshakeThread::dial(const HostAndPort& address, std::shared_ptr<const ClusterKeys> keys,
                           std::chrono::milliseconds limit, const std::stop_token& abandoned, Dialed dialed) {
  post([this, address, keys = std::move(keys), limit, abandoned, dialed = std::move(dialed)] {
    calls_.push_back({Dial(address, keys, limit, ring_), dialed, abandoned,
                      std::make_unique<std::stop_callback<std::function<void()>>>(abandoned, ring_)});
    if (!advance(calls_.back(), false)) calls_.pop_back();
  });
}

void HandshakeThread::open(std::shared_ptr<Acceptor> entrance) {
  post([this, entrance = std::move(entrance)]() mutable { entrances_.push_back(std::move(entrance)); });
}

void HandshakeThread::close(const Acceptor* entrance) {
  // Dropping the promise ends the wait, whether or not the errand was run.
  auto promise = std::make_shared<std::promise<void>>();
  const std::future<void> dropped = promise->get_future();
  post([this, entrance, promise = std::move(promise)] {
    std::erase_if(entrances_, [&](const auto& other) { return other.get() == entrance; });
  });
  dropped.wait();
}

void HandshakeThread::stop() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(is_stopping_, true)) return;
  }
  ring_();
  thread_.join();
}

void HandshakeThread::post(std::function<void()> errand) {
  const std::lock_guard lock(mutex_);
  if (is_stopping_) return;
  errands_.push_back(std::move(errand));
  ring_();
}

void HandshakeThread::serve() {
  while (run_errands()) await_and_advance();
  calls_.clear();
  entrances_.clear();
}

bool HandshakeThread::run_errands() {
  std::unique_lock lock(mutex_);
  const std::vector<std::function<void()>> errands = std::exchange(errands_, {});
  const bool goes_on = !is_stopping_;
  lock.unlock();
  for (const auto& errand : errands) errand();
  return goes_on;
}

void HandshakeThread::await_and_advance() {
  std::vector<pollfd> polled = {{bell_->number(), POLLIN}};
  auto due = Dial::Clock::time_point::max();
  for (const Call& call : calls_) {
    polled.push_back(call.dial.wanted());
    due = std::min(due, call.dial.due());
  }
  for (const auto& entrance : entrances_) {
    entrance->add_wanted(polled);
    due = std::min(due, entrance->due());
  }
  if (::poll(polled.data(), polled.size(), milliseconds_until(due)) < 0 && errno != EINTR) {
    std::this_thread::sleep_for(kPollPause);
  }

  eventfd_t rings = 0;
  if (polled.front().revents) ::eventfd_read(bell_->number(), &rings);
  std::span<const pollfd> rest = std::span(polled).subspan(1);
  for (auto call = calls_.begin(); call != calls_.end(); rest = rest.subspan(1)) {
    call = advance(*call, rest.front().revents != 0) ? std::next(call) : calls_.erase(call);
  }
  for (const auto& entrance : entrances_) entrance->advance(rest);
}

bool HandshakeThread::advance(Call& call, bool is_ready) {
  if (call.abandoned.stop_requested()) return false;
  Result<std::unique_ptr<TlsSocket>> socket = call.dial.advance(is_ready);
  if (socket && !*socket) return true;
  call.dialed(std::move(socket));
  return false;
}

}  // namespace cuelight
