#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {

void add_tree_ensemble_kernels(Kernels& /*kernels*/) {}

}  // namespace cuelight::cpu
