#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

// A function of one number. Unless float_function() has it, each element is computed in double.
Result<Kernel> make_real_function(const Binding& binding);

}  // namespace cuelight::cpu
