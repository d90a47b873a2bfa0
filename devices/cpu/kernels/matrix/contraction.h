#pragma once

#include "cuelight/devices/cpu/kernel.h"

namespace cuelight::cpu {

// A label of an Einsum's step, with the strides of the step's two operands and its result, in elements.
struct ContractedAxis {
  int64_t size = 1;
  int64_t left = 0, right = 0, result = 0;
};

// One step of an Einsum, in parts that do not depend on each other.
struct Contraction {
  struct Operands {
    const std::byte* left;
    const std::byte* right;  // Null for a step with one operand.
    std::byte* result;
    std::byte* scratch;
  };

  int64_t parts = 1, parts_per_slice = 1;
  size_t scratch_bytes = 0;
  std::function<void(const Operands&, int64_t begin, int64_t end)> run;
};

// Each axis has a size of 2 or more. Those that the result lacks are summed.
Contraction make_contraction(DType dtype, std::vector<ContractedAxis> axes, int operands);

}  // namespace cuelight::cpu
