#include "input/inputs.h"

#include "input/image_feeds.h"
#include "input/map_file.h"

namespace cuelight::cli {
namespace {

struct InputArgument {
  std::string name;
  std::string path;
};

// Takes the likeliest of the ways to read the argument, so that an error is about the part that is wrong.
InputArgument split(const ModelInfo& model, const std::string& argument) {
  const auto likelihood = [&](const InputArgument& reading) {
    std::error_code ignored;
    const bool found = std::filesystem::exists(reading.path, ignored);
    if (find_input(model, reading.name)) return found ? 5 : 3;
    if (reading.name.empty()) return found ? 4 : 1;
    return found ? 2 : 0;
  };
  InputArgument best{.path = argument};
  for (size_t at = argument.find('=', 1); at != std::string::npos; at = argument.find('=', at + 1)) {
    InputArgument reading{argument.substr(0, at), argument.substr(at + 1)};
    if (likelihood(reading) > likelihood(best)) best = std::move(reading);
  }
  return best;
}

}  // namespace

const Port* find_input(const ModelInfo& model, std::string_view name) {
  const auto port = std::ranges::find(model.inputs, name, &Port::name);
  return port == model.inputs.end() ? nullptr : &*port;
}

std::vector<const Port*> assign_names(const ModelInfo& model, std::vector<NamedTensor>& given) {
  std::vector<const Port*> missing;
  for (const Port& port : model.inputs) {
    if (port.has_default || std::ranges::count(given, port.name, &NamedTensor::name) > 0) continue;
    const auto nameless = std::ranges::find(given, "", &NamedTensor::name);
    if (nameless == given.end()) {
      missing.push_back(&port);
    } else {
      nameless->name = port.name;
    }
  }
  return missing;
}

Result<NamedTensor> read_input(const ModelInfo& model, const std::filesystem::path& path,
                               std::string_view name, std::span<const NamedTensor> earlier) {
  const Port* port = find_input(model, name);
  if (name.empty() && !std::ranges::all_of(model.inputs, &Port::is_tensor)) {
    std::vector<NamedTensor> given(earlier.begin(), earlier.end());
    const std::vector<const Port*> missing = assign_names(model, given);
    if (!missing.empty()) port = missing.front();
  }
  const bool is_map = port && port->map_keys;
  if (is_map && path.extension() != ".pb") {
    CUELIGHT_ASSIGN(Tensor map, read_json_map(path, *port));
    return NamedTensor{"", std::move(map)};
  }
  CUELIGHT_ASSIGN(NamedTensor input,
                  is_map && !port->is_sequence
                      ? read_map(path)
                      : read_value(path, port && port->is_sequence, port && port->is_optional));
  if (!find_input(model, input.name)) input.name.clear();
  return input;
}

Result<std::vector<NamedTensor>> read_inputs(const Model& model, const InputArguments& arguments,
                                             Missing missing) {
  CUELIGHT_ASSIGN(ImageFeeds images, ImageFeeds::of(model));
  for (const std::string& argument : arguments.image_settings) CUELIGHT_TRY(images.add_settings(argument));
  std::vector<NamedTensor> inputs;
  for (const std::string& argument : arguments.files) {
    const auto [name, path] = split(model.info(), argument);
    if (Photo::is_one(path)) {
      CUELIGHT_TRY(images.add_photo(name, path, inputs));
      continue;
    }
    Result<NamedTensor> input = read_input(model.info(), path, name, inputs);
    if (!input && images.has_inputs())
      return failure(input.error().kind, "{} (an image must be a PNG or JPEG file)", input.error().message);
    CUELIGHT_TRY(input);
    if (!name.empty()) input->name = name;
    inputs.push_back(std::move(*input));
  }
  if (!images.has_inputs()) return inputs;
  CUELIGHT_TRY(images.decode_photos(inputs));
  assign_names(model.info(), inputs);
  CUELIGHT_TRY(images.supply_settings(inputs, missing == Missing::kAreMadeUp));
  return inputs;
}

std::vector<std::string> input_paths(const ModelInfo& model, const InputArguments& arguments) {
  std::vector<std::string> paths;
  for (const auto* list : {&arguments.files, &arguments.image_settings}) {
    for (const std::string& argument : *list) paths.push_back(split(model, argument).path);
  }
  return paths;
}

}  // namespace cuelight::cli
