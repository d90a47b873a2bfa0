#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

// The parts of add_selection_kernels.
void add_ranking_kernels(Kernels& kernels);
void add_scatter_kernels(Kernels& kernels);
void add_placing_kernels(Kernels& kernels);

}  // namespace cuelight::cpu
