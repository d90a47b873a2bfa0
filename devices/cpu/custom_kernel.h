#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

// For a node of a custom operator that has a shape rule.
Result<Kernel> make_custom_kernel(const Binding& binding);

}  // namespace cuelight::cpu
