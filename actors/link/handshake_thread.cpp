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
  auto wake_event = std::make_shared<Descriptor>(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!*wake_event) return within("cannot start the network", system_failure().value());
  try {
    return std::make_shared<HandshakeThread>(std::move(wake_event));
  } catch (const std::system_error& error) {
    return unavailable("cannot start the network's thread: {}", error.what());
  }
}

HandshakeThread::HandshakeThread(std::shared_ptr<Descriptor> wake_event)
    : wake_event_(std::move(wake_event)),
      wake_([wake_event = wake_event_] { ::eventfd_write(wake_event->number(), 1); }),
      thread_(&HandshakeThread::serve, this) {
  pthread_setname_np(thread_.native_handle(), "cuelight.tls");
}

void HandshakeThread::dial(const HostAndPort& address, std::shared_ptr<const ClusterKeys> keys,
                           std::chrono::milliseconds limit, const std::stop_token& abandoned, Dialed dialed) {
  post([this, address, keys = std::move(keys), limit, abandoned, dialed = std::move(dialed)] {
    dials_.push_back({Dial(address, keys, limit, wake_), dialed, abandoned,
                      std::make_unique<std::stop_callback<std::function<void()>>>(abandoned, wake_)});
    if (!advance(dials_.back(), false)) dials_.pop_back();
  });
}

void HandshakeThread::open(std::shared_ptr<Acceptor> acceptor) {
  post([this, acceptor = std::move(acceptor)]() mutable { acceptors_.push_back(std::move(acceptor)); });
}

void HandshakeThread::close(const Acceptor* acceptor) {
  // Dropping the promise ends the wait, whether or not the task was run.
  auto promise = std::make_shared<std::promise<void>>();
  const std::future<void> dropped = promise->get_future();
  post([this, acceptor, promise = std::move(promise)] {
    std::erase_if(acceptors_, [&](const auto& other) { return other.get() == acceptor; });
  });
  dropped.wait();
}

void HandshakeThread::stop() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(is_stopping_, true)) return;
  }
  wake_();
  thread_.join();
}

void HandshakeThread::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (is_stopping_) return;
  tasks_.push_back(std::move(task));
  wake_();
}

void HandshakeThread::serve() {
  while (run_tasks()) await_and_advance();
  dials_.clear();
  acceptors_.clear();
}

bool HandshakeThread::run_tasks() {
  std::unique_lock lock(mutex_);
  const std::vector<std::function<void()>> tasks = std::exchange(tasks_, {});
  const bool goes_on = !is_stopping_;
  lock.unlock();
  for (const auto& task : tasks) task();
  return goes_on;
}

void HandshakeThread::await_and_advance() {
  std::vector<pollfd> polled = {{wake_event_->number(), POLLIN}};
  auto due = Dial::Clock::time_point::max();
  for (const PendingDial& pending : dials_) {
    polled.push_back(pending.dial.wanted());
    due = std::min(due, pending.dial.due());
  }
  for (const auto& acceptor : acceptors_) {
    acceptor->add_wanted(polled);
    due = std::min(due, acceptor->due());
  }
  if (::poll(polled.data(), polled.size(), milliseconds_until(due)) < 0 && errno != EINTR) {
    std::this_thread::sleep_for(kPollPause);
  }

  eventfd_t wakes = 0;
  if (polled.front().revents) ::eventfd_read(wake_event_->number(), &wakes);
  std::span<const pollfd> rest = std::span(polled).subspan(1);
  for (auto pending = dials_.begin(); pending != dials_.end(); rest = rest.subspan(1)) {
    pending = advance(*pending, rest.front().revents != 0) ? std::next(pending) : dials_.erase(pending);
  }
  for (const auto& acceptor : acceptors_) acceptor->advance(rest);
}

bool HandshakeThread::advance(PendingDial& pending, bool is_ready) {
  if (pending.abandoned.stop_requested()) return false;
  Result<std::unique_ptr<TlsSocket>> socket = pending.dial.advance(is_ready);
  if (socket && !*socket) return true;
  pending.dialed(std::move(socket));
  return false;
}

}  // namespace cuelight
