#pragma once

// Our own operator, which turns pixels into the tensor that a model takes.
//   static    pixels uint8[batch, rows, columns, bytes]
//   dynamic   pixels uint8[batch, bytes], records float64[batch or 1, keys]

#include "cuelight/runtime/images/geometry.h"
#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

constexpr std::string_view kPreprocessOp = "cuelight.Preprocess";

// They hold all but the names.
Attributes preprocess_attributes(const ImageInput& input);
Result<ImageInput> read_preprocess_attributes(const Attributes& attributes);

// Of an input whose original has four axes.
ImageTarget target_of(const ImageInput& input);

}  // namespace cuelight
