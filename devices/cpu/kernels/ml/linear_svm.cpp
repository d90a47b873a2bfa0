#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {

void add_linear_svm_kernels(Kernels& /*kernels*/) {}

}  // namespace cuelight::cpu
