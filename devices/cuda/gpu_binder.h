#pragma once

#include "cuelight/devices/cuda/gpu_schedule.h"

namespace cuelight::cuda {

// It gives each step to the GPU, or where that has no kernels for it to the CPU.
std::unique_ptr<Binder> make_gpu_binder(const GpuContext& context, std::shared_ptr<WeightSpace> space);

}  // namespace cuelight::cuda
