#pragma once

// Strings and maps in the forms that ONNX Runtime gives them. All of these copy.

#include "cuelight/runtime/tensor/maps.h"
#include "process.h"

namespace cuelight::python {

// `texts` holds str and bytes. `name` is the input's.
Tensor strings_from(Shape shape, const nb::list& texts, std::string_view name);
// Each element as a str, an int or a float, in row-major order.
nb::list flat_list_of(const Tensor& tensor);
// A dict, or for a sequence a list of them, with the keys in rising order.
nb::object dicts_of(const Tensor& packed);

}  // namespace cuelight::python
