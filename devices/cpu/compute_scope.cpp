#include "cuelight/devices/cpu/compute_scope.h"

namespace cuelight::cpu {

ComputeScope::ComputeScope() {
  std::fegetenv(&floating_point_);
  std::fesetenv(FE_DFL_ENV);
}

ComputeScope::~ComputeScope() { std::fesetenv(&floating_point_); }

}  // namespace cuelight::cpu
