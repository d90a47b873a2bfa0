#pragma once

#include <variant>

#include "cuelight/devices/cuda/kernels/attention.h"
#include "cuelight/devices/cuda/kernels/map.h"
#include "cuelight/devices/cuda/kernels/movement.h"
#include "cuelight/devices/cuda/kernels/pool.h"
#include "cuelight/devices/cuda/kernels/rows.h"

namespace cuelight::cuda {

// Each has elements() and element(), which may run in any order, or else rows(), row_length() and row().
using Kernel = std::variant<Map, Chain, Move, Pick, Pool, FindNonFinite, CheckIndices, Reduce, Softmax,
                            WeighScores, Normalize>;

template <class T>
concept ByElement = requires(const T& kernel) {
  kernel.elements();
};

}  // namespace cuelight::cuda
