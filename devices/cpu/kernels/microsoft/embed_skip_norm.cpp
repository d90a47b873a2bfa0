#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {

void add_embed_skip_norm_kernels(Kernels& /*kernels*/) {}

}  // namespace cuelight::cpu
