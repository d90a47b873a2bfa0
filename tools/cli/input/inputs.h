#pragma once

#include <span>
#include <string>
#include <vector>

#include "cuelight/actors/cuelight.h"

namespace cuelight::cli {

// The name inside a .pb file is kept only if the model has an input of that name.
// What a .pb file holds, a tensor or not, follows from the input of that name, or else from the next one.
Result<NamedTensor> read_input(const ModelInfo& model, const std::filesystem::path& path,
                               std::string_view name, std::span<const NamedTensor> earlier);

struct InputArguments {
  std::vector<std::string> files;  // Each is [NAME=]FILE, where both parts may contain '='.
  std::vector<std::string> image_settings;
};
// Whether complete_inputs() follows. It cannot make up a dynamic image, whose settings must fit its pixels.
enum class Missing : bool { kStayMissing, kAreMadeUp };
Result<std::vector<NamedTensor>> read_inputs(const Model& model, const InputArguments& arguments,
                                             Missing missing = Missing::kStayMissing);

// The files that read_inputs() reads.
std::vector<std::string> input_paths(const ModelInfo& model, const InputArguments& arguments);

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
// a given input has for its symbol. Otherwise it is as near as its range allows to 1 on the first axis, and
// to `inner_size` on the others. A model with gears gets the first that the given inputs fit.
Result<CompletedInputs> complete_inputs(const ModelInfo& model, std::vector<NamedTensor> given,
                                        int64_t inner_size = 1);

}  // namespace cuelight::cli
