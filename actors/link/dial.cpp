#include "cuelight/actors/link/dial.h"

#include <thread>

namespace cuelight {

Dial::Dial(const HostAndPort& address, std::shared_ptr<const ClusterKeys> keys,
           std::chrono::milliseconds limit, std::function<void()> wake)
    : keys_(std::move(keys)), limit_(limit), deadline_(Clock::now() + limit) {
  const auto found = std::make_shared<std::promise<Result<std::vector<Endpoint>>>>();
  lookup_ = found->get_future();
  if (auto literal = resolve(address, Lookup::kLiteralOnly)) {
    found->set_value(std::move(literal));
    return;
  }
  // A look-up cannot be cancelled, so it has a thread that nobody waits for.
  try {
    std::thread([address, found, wake = std::move(wake)] {
      found->set_value(resolve(address, Lookup::kMayBlock));
      wake();
    }).detach();
  } catch (const std::system_error& error) {
    found->set_value(unavailable("cannot start a thread to look up the host: {}", error.what()));
  }
}

pollfd Dial::wanted() const {
  if (!handshake_) return {-1};
  return is_connecting_ ? pollfd{handshake_->wanted().fd, POLLOUT} : handshake_->wanted();
}

Result<std::unique_ptr<TlsSocket>> Dial::advance(bool is_ready) {
  if (lookup_.valid() && lookup_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    CUELIGHT_ASSIGN(untried_, lookup_.get());
    CUELIGHT_TRY(connect_to_next(0));
  } else if (is_connecting_) {
    CUELIGHT_TRY(follow_connect(is_ready));
  }

  if (is_ready && !is_connecting_) {
    const Result<bool> has_passed = handshake_->advance();
    if (!has_passed && has_passed.error().kind == ErrorKind::kUnavailable) {
      return unavailable("the handshake broke off, so it is ending or is not a cuelight worker ({})",
                         has_passed.error().message);
    }
    if (!has_passed) return Failure(has_passed.error());
    if (*has_passed) return handshake_->take_socket();
  }
  if (Clock::now() >= deadline_) return timed_out();
  return nullptr;
}

Status Dial::connect_to_next(int last_error) {
  while (!untried_.empty()) {
    // An address that swallows packets gets only its share of the time.
    const Clock::time_point now = Clock::now();
    connect_deadline_ = now + (deadline_ - now) / std::ssize(untried_);
    Endpoint endpoint = untried_.front();
    untried_.erase(untried_.begin());

    const int socket = open_socket(endpoint);
    if (socket >= 0) {
      handshake_.emplace(socket, TlsSocket::Role::kDialer, keys_);
      is_connecting_ = ::connect(socket, endpoint.get(), endpoint.size) == 0 || errno == EINPROGRESS;
      if (is_connecting_) return {};
    }
    last_error = errno;
  }
  if (last_error == ECONNREFUSED) return unavailable("connection refused; no worker listens there");
  return unavailable("cannot connect: {}", system_failure(last_error).value().message);
}

Status Dial::follow_connect(bool is_ready) {
  if (!is_ready)
    return Clock::now() >= connect_deadline_ && !untried_.empty() ? connect_to_next(ETIMEDOUT) : Status();
  int error = 0;
  socklen_t size = sizeof(error);
  if (::getsockopt(wanted().fd, SOL_SOCKET, SO_ERROR, &error, &size) != 0) error = errno;
  if (error) return connect_to_next(error);
  is_connecting_ = false;
  return {};
}

Failure Dial::timed_out() const {
  const char* stage = !handshake_ ? "the host's name was not looked up"
                      : is_connecting_
                          ? "the host does not answer"
                          : "it does not shake hands, so it has stopped or is not a cuelight worker";
  return unavailable("timed out after {:g} s: {}", std::chrono::duration<double>(limit_).count(), stage);
}

}  // namespace cuelight
