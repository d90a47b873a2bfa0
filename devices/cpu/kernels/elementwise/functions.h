#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

// A function of one number. Unless float_function() has it, each element is computed in double.
Result<Kernel> make_real_function(const Binding& binding);

// The parts of add_arithmetic_kernels.
void add_function_kernels(Kernels& kernels);
void add_bit_kernels(Kernels& kernels);
void add_running_kernels(Kernels& kernels);
void add_determinant_kernel(Kernels& kernels);
void add_loss_kernels(Kernels& kernels);

}  // namespace cuelight::cpu
