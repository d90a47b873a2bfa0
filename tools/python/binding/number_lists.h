#pragma once

#include "cuelight/runtime/tensor/tensor.h"
#include "process.h"

namespace cuelight::python {

// The quick way for nested lists of Python's own ints and floats. It gives nothing for anything else, nor for
// a number that `dtype` cannot hold: NumPy then converts them, or tells what is wrong.
std::optional<Tensor> tensor_of_lists(nb::handle value, DType dtype);

}  // namespace cuelight::python
