#include "cuelight/devices/cpu/stop.h"

#include <utility>

namespace cuelight::cpu {
namespace {

thread_local StopScope* current_stop_scope = nullptr;

}  // namespace

StopScope::StopScope(const std::atomic<bool>& is_stopped)
    : outer_(std::exchange(current_stop_scope, this)), is_stopped_(&is_stopped) {}

StopScope::StopScope(const std::function<Status()>& stop_check)
    : outer_(std::exchange(current_stop_scope, this)), stop_check_(&stop_check) {}

StopScope::~StopScope() { current_stop_scope = outer_; }

void stop_point(int64_t work) {
  StopScope* scope = current_stop_scope;
  if (!scope || (scope->work_ += work) < kWorkPerStopCheck) return;
  scope->work_ = 0;
  if (scope->stop_check_) {
    if (!*scope->stop_check_) return;
    if (const Status status = (*scope->stop_check_)(); !status) throw Stopped{status.error()};
  } else if (scope->is_stopped_->load(std::memory_order_relaxed)) {
    throw Stopped{{ErrorKind::kCancelled, "the run was stopped"}};
  }
}

}  // namespace cuelight::cpu
