#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {

void add_feature_scaling_kernels(Kernels& /*kernels*/) {}

}  // namespace cuelight::cpu
