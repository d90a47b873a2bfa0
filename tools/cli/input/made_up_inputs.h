#pragma once

#include "input/open_sizes.h"

namespace cuelight::cli {

struct CompletedInputs {
  std::vector<NamedTensor> tensors;
  // Of those made up, the ones whose shape the model leaves open.
  std::vector<NamedTensor> assumed;

  // "ids int64[1,1], mask int64[1,1]"
  std::string assumed_text() const;
  // Says that the assumed shapes may be the cause of `error`, and how to set others.
  Failure explain(const Error& error) const;
};

// Makes up the required inputs that are not given, the same on every call. An open size takes the value that
// a given input has for its symbol. Otherwise it is as near to `sizes` as its range allows. A model with
// gears gets the first that the given inputs fit.
Result<CompletedInputs> complete_inputs(const ModelInfo& model, std::vector<NamedTensor> given,
                                        const OpenSizes& sizes);

}  // namespace cuelight::cli
