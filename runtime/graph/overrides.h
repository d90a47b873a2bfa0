#pragma once

#include <map>
#include <string>
#include <vector>

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// Changes to an ONNX model, made as it is read. A name that the model lacks is passed over, so that one set
// can serve several models.
struct ModelOverrides {
  // Each replaces the initializer of its name, and must have its type and shape. They are copied.
  std::vector<NamedTensor> initializers;
  // They fix the open sizes of inputs and outputs. A denotation, such as "DATA_BATCH", matches in any case.
  std::map<std::string, int64_t> sizes_by_symbol;
  std::map<std::string, int64_t> sizes_by_denotation;
};

}  // namespace cuelight
