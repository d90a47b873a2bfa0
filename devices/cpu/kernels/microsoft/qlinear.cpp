#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {

void add_qlinear_kernels(Kernels& /*kernels*/) {}

}  // namespace cuelight::cpu
