#include "cuelight/actors/queues/buffer.h"

#include <utility>

namespace cuelight {
namespace {

constexpr std::chrono::nanoseconds kLongestWait = std::chrono::years(50);  // No clock overflows on it.

// So that nobody takes it for the end of their own wait, and tries again for ever.
Status as_queue_status(Status status) {
  if (!status &&
      (status.error().kind == ErrorKind::kTimedOut || status.error().kind == ErrorKind::kCancelled))
    status.error().kind = ErrorKind::kUnavailable;
  return status;
}

}  // namespace

WaitLimit::WaitLimit(const WaitOptions& wait)
    : deadline_(std::chrono::steady_clock::now() + std::clamp(wait.timeout, {}, kLongestWait)),
      cancel_(wait.cancel) {}

Status WaitLimit::wait(std::condition_variable_any& changed, std::unique_lock<std::mutex>& lock,
                       std::string_view awaited, const std::function<bool()>& is_over) const {
  if (!cancel_.stop_requested() && changed.wait_until(lock, cancel_, deadline_, is_over)) return {};
  if (cancel_.stop_requested())
    return failure(ErrorKind::kCancelled, "cancelled while waiting for {}", awaited);
  return failure(ErrorKind::kTimedOut, "timed out waiting for {}", awaited);
}

Status QueueBuffer::await_free_slot(std::unique_lock<std::mutex>& lock, const WaitLimit& limit) {
  CUELIGHT_TRY(limit.wait(changed_, lock, "room in the queue", [this] { return free_slots_ > 0 || end_; }));
  if (!end_) return {};
  return *end_ ? invalid("the queue is closed") : *end_;
}

Status QueueBuffer::await_free_slot(const WaitLimit& limit) {
  std::unique_lock lock(mutex_);
  return await_free_slot(lock, limit);
}

Status QueueBuffer::push(Result<Tensor> item, const WaitLimit& limit) {
  std::unique_lock lock(mutex_);
  CUELIGHT_TRY(await_free_slot(lock, limit));
  items_.push_back(std::move(item));
  --free_slots_;
  notify_changed();
  return {};
}

Result<QueueItem> QueueBuffer::take_next() {
  if (items_.empty()) {
    CUELIGHT_TRY(*end_);
    return QueueItem{invalid("the queue is closed and empty"), true};
  }
  QueueItem item{std::move(items_.front())};
  items_.pop_front();
  ++free_slots_;
  notify_changed();
  return item;
}

Result<QueueItem> QueueBuffer::pop(const WaitLimit& limit) {
  std::unique_lock lock(mutex_);
  CUELIGHT_TRY(limit.wait(changed_, lock, "an item", [this] { return !items_.empty() || end_; }));
  return take_next();
}

Result<std::optional<QueueItem>> QueueBuffer::try_pop() {
  const std::lock_guard lock(mutex_);
  if (items_.empty() && !end_) return std::nullopt;
  CUELIGHT_ASSIGN(QueueItem item, take_next());
  return item;
}

Status QueueBuffer::end(Status how) {
  const std::lock_guard lock(mutex_);
  if (!end_) {
    end_ = as_queue_status(std::move(how));
    notify_changed();
  }
  return *end_;
}

Status QueueBuffer::health() const {
  const std::lock_guard lock(mutex_);
  return end_.value_or(Status());
}

QueueBuffer::Batch QueueBuffer::take_all() {
  const std::lock_guard lock(mutex_);
  return {std::exchange(items_, {}), end_};
}

void QueueBuffer::add_credit(size_t slots) {
  const std::lock_guard lock(mutex_);
  free_slots_ += slots;
  changed_.notify_all();
}

size_t QueueBuffer::take_credit() {
  const std::lock_guard lock(mutex_);
  return std::exchange(free_slots_, 0);
}

void QueueBuffer::push_with_credit(Result<Tensor> item) {
  const std::lock_guard lock(mutex_);
  if (end_) return;  // A pop may have told of the end already.
  items_.push_back(std::move(item));
  notify_changed();
}

void QueueBuffer::watch(const void* watcher, std::function<void()> changed) {
  const std::lock_guard lock(mutex_);
  watchers_[watcher] = std::move(changed);
}

void QueueBuffer::unwatch(const void* watcher) {
  const std::lock_guard lock(mutex_);
  watchers_.erase(watcher);
}

void QueueBuffer::notify_changed() {
  changed_.notify_all();
  for (const auto& [watcher, changed] : watchers_) changed();
}

void Outcome::set(Status status) {
  const std::lock_guard lock(mutex_);
  if (status_) return;
  status_ = as_queue_status(std::move(status));
  changed_.notify_all();
}

Status Outcome::await(const WaitLimit& limit, std::string_view awaited) {
  std::unique_lock lock(mutex_);
  CUELIGHT_TRY(limit.wait(changed_, lock, awaited, [this] { return status_.has_value(); }));
  return *status_;
}

}  // namespace cuelight
