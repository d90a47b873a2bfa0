#pragma once

#include <cfenv>

namespace cuelight::cpu {

// Gives this thread the settings that kernels assume, and gives the caller's back afterwards: IEEE
// arithmetic whatever rounding or flushing the host program chose.
class ComputeScope {
 public:
  ComputeScope() {
    std::fegetenv(&floating_point_);
    std::fesetenv(FE_DFL_ENV);
  }
  ComputeScope(const ComputeScope&) = delete;
  ComputeScope& operator=(const ComputeScope&) = delete;
  ~ComputeScope() { std::fesetenv(&floating_point_); }

 private:
  std::fenv_t floating_point_{};
};

}  // namespace cuelight::cpu
