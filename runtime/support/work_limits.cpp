#include "cuelight/runtime/support/work_limits.h"

#include <algorithm>

namespace cuelight {
namespace {

thread_local const WorkLimits* current_limits = nullptr;

}  // namespace

LimitScope::LimitScope(WorkLimits limits)
    : limits_(std::move(limits)), outer_(std::exchange(current_limits, &limits_)) {}

LimitScope::~LimitScope() { current_limits = outer_; }

const WorkLimits& work_limits() {
  static const WorkLimits kNone;
  return current_limits ? *current_limits : kNone;
}

Status check_stop() {
  return current_limits && current_limits->stop_check ? current_limits->stop_check() : Status();
}

Status fill_with_zeros(std::span<std::byte> bytes) {
  for (size_t done = 0; done < bytes.size(); done += kBytesPerStopCheck) {
    CUELIGHT_TRY(check_stop());
    std::fill_n(bytes.data() + done, std::min(kBytesPerStopCheck, bytes.size() - done), std::byte{0});
  }
  return {};
}

MemoryCharge::~MemoryCharge() {
  if (bytes_ > 0) budget_->give_back(bytes_);
}

Status MemoryCharge::cover(size_t bytes) {
  if (bytes <= bytes_) return {};
  if (!budget_) budget_ = work_limits().budget;
  if (!budget_) return {};
  CUELIGHT_TRY(budget_->take(bytes - bytes_));
  bytes_ = bytes;
  return {};
}

}  // namespace cuelight
