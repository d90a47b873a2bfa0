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

// Null if the model has none by that name.
const Port* find_input(const ModelInfo& model, std::string_view name);
// Names the nameless tensors as Model::run would, and returns the required inputs that are still missing.
std::vector<const Port*> assign_names(const ModelInfo& model, std::vector<NamedTensor>& given);

}  // namespace cuelight::cli
