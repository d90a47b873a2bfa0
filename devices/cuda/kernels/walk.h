#pragma once

#include "cuelight/devices/cuda/kernels/elements.h"

namespace cuelight::cuda {

// After neighbours have been merged, real models stay under 6.
constexpr int kMostAxes = 8;

// Takes the last place off `index`. A GPU divides 64-bit numbers several times more slowly than 32-bit ones.
CUELIGHT_HOST_DEVICE inline int64_t take_place(int64_t& index, int64_t size) {
  const int64_t whole = index;
  index = (index | size) >> 32 ? index / size : static_cast<uint32_t>(index) / static_cast<uint32_t>(size);
  return whole - index * size;
}

// Visits the elements of `kTensors` tensors together, in the row-major order of some axes.
template <int kTensors>
struct Walk {
  struct Offsets {
    int64_t of[kTensors] = {};
  };

  int rank = 0;
  int64_t sizes[kMostAxes] = {};
  Offsets strides[kMostAxes] = {};  // In elements.

  CUELIGHT_HOST_DEVICE int64_t count() const {
    int64_t product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= sizes[axis];
    return product;
  }

  CUELIGHT_HOST_DEVICE Offsets at(int64_t index) const {
    Offsets offsets;
    for (int axis = rank; axis-- > 0;) {
      const int64_t place = axis == 0 ? index : take_place(index, sizes[axis]);
      for (int tensor = 0; tensor < kTensors; ++tensor)
        offsets.of[tensor] += place * strides[axis].of[tensor];
    }
    return offsets;
  }
};

}  // namespace cuelight::cuda
