#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {

void add_block_quantized_kernels(Kernels& /*kernels*/) {}

}  // namespace cuelight::cpu
