#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

void add_key_value_cache_kernels(Kernels& kernels);

}  // namespace cuelight::cpu
