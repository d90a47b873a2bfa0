#pragma once

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight::server {

// Reads a list that is known to be well-formed JSON. It is flat, or nested just as the shape is.
Result<Tensor> read_json_data(const TensorType& type, std::string_view list);

}  // namespace cuelight::server
