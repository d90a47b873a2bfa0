#include "cuelight/devices/cpu/stop.h"

#include <utility>

namespace cuelight::cpu {
namespace {

thread_local StopScope* current_stop_scope = nullptr;

}  // namespace

StopScope::StopScope(const std::atomic<bool>& is_stopped)
    : outer_(std::exchange(current_stop_scope, this)), is_stopped_(&is_stopped) {}

StopScope::StopScope(const std::function<Status()>& go_on)
    : outer_(std::exchange(current_stop_scope, this)), go_on_(&go_on) {}

StopScope::~StopScope() { current_stop_scope = outer_; }

void stop_point(int64_t work) {
  StopScope* scope = current_stop_scope;
  if (!scope || (scope->work_ += work) < kWorkPerStopCheck) return;
  scope->work_ = 0;
  if (scope->go_on_) {
    if (!*scope->go_on_) return;
    if (const Status goes_on = (*scope->go_on_)(); !goes_on) throw Stopped{goes_on.error()};
  } else if (scope->is_stopped_->load(std::memory_order_relaxed)) {
    throw Stopped{{ErrorKind::kCancelled, "the run was stopped"}};
  }
}

}  // namespace cuelight::cpu
