#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cpu/kernels/quantized/byte_runs.h"

namespace cuelight::cpu {

// An input that holds one scale, and the next, which holds its zero point or is omitted.
class ScaleInputs {
 public:
  ScaleInputs(const Binding& binding, size_t scale) : scale_(scale), has_zero_(binding.has_input(scale + 1)) {
    if (has_zero_) range_ = range_of(binding.input(scale + 1).dtype);
  }

  Quantization read(const Slice& slice) const {
    return {*slice.in<float>(scale_), has_zero_ ? range_.value_of(*slice.in<uint8_t>(scale_ + 1)) : 0};
  }

 private:
  size_t scale_;
  bool has_zero_;
  IntegerRange range_;
};

}  // namespace cuelight::cpu
