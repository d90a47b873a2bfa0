#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {

void add_attention_layers_kernels(Kernels& /*kernels*/) {}

}  // namespace cuelight::cpu
