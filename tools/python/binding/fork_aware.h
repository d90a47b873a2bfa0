#pragma once

#include <thread>

#include "interrupt.h"

namespace cuelight::python {

// Whether an object's end may wait for a worker, a disk or another's run, and so needs a way out by Ctrl-C.
enum class Teardown : bool { kQuick, kSlow };

// Something that needs a runtime's threads. It ends without the GIL. A forked child has none of those
// threads, so there it never ends, and its first use makes another in its place.
template <class T>
class ForkAware {
 public:
  // It is called with the GIL, and what it holds outlasts the value.
  using Inherit = std::function<std::unique_ptr<T>(const T& parents)>;

  explicit ForkAware(std::unique_ptr<T> value, Teardown teardown = Teardown::kQuick, Inherit inherit = {})
      : inherit_(std::move(inherit)), value_(std::move(value)), teardown_(teardown) {}
  explicit ForkAware(T value, Teardown teardown = Teardown::kQuick, Inherit inherit = {})
      : ForkAware(std::make_unique<T>(std::move(value)), teardown, std::move(inherit)) {}
  ForkAware(ForkAware&&) noexcept = default;
  ForkAware& operator=(ForkAware&&) = delete;
  ~ForkAware() {
    if (is_parents()) std::ignore = value_.release();
    if (!value_) return;
    stop_runs_if_exiting();
    const auto end = [value = value_.release()] {
      const std::unique_ptr<T> owned(value);
      // Only after this may a model's external data go.
      if constexpr (requires { T::Runs::kCancel; }) owned->unload(T::Runs::kCancel);
    };
    teardown_ == Teardown::kSlow ? end_or_abandon(end) : without_gil(end);
  }

  T& get() const {
    if (is_parents()) [[unlikely]]
      inherit();
    return *value_;
  }
  // For what never changes, and needs no thread.
  const T& peek() const { return *value_; }
  bool is_parents() const { return forks_ != fork_count(); }
  Teardown teardown() const { return teardown_; }

 private:
  void inherit() const {
    if (!inherit_)
      raise_error({ErrorKind::kInvalid, "this was made before a fork, and stayed with the parent"});
    while (inheriting_in_ == fork_count()) {  // Another thread is at it.
      without_gil([] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
      run_signal_handlers();
    }
    if (!is_parents()) return;
    inheriting_in_ = fork_count();
    struct Done {
      std::optional<unsigned>& inheriting_in;
      ~Done() { inheriting_in.reset(); }
    } const done{inheriting_in_};
    std::unique_ptr<T> own = inherit_(*value_);
    std::ignore = std::exchange(value_, std::move(own)).release();
    forks_ = fork_count();
  }

  Inherit inherit_;
  // The GIL guards these.
  mutable std::unique_ptr<T> value_;
  mutable unsigned forks_ = fork_count();
  mutable std::optional<unsigned> inheriting_in_;  // The fork count of the process.
  Teardown teardown_;
};

// For an Inherit.
template <class T>
std::unique_ptr<T> inherited(Result<T> result) {
  if (!result) raise_error(within("in a forked child", result.error()).value());
  return std::make_unique<T>(std::move(*result));
}

}  // namespace cuelight::python
