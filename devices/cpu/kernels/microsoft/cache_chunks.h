#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

void add_cache_chunks_kernels(Kernels& kernels);

}  // namespace cuelight::cpu
