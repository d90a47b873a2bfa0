#include "input/inputs.h"

#include <cctype>
#include <cstring>
#include <map>
#include <random>

#include "cuelight/runtime/tensor/narrow_floats.h"
#include "input/image_feeds.h"
#include "input/map_file.h"

namespace cuelight::cli {
namespace {

const Port* find_input(const ModelInfo& model, std::string_view name) {
  const auto port = std::ranges::find(model.inputs, name, &Port::name);
  return port == model.inputs.end() ? nullptr : &*port;
}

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

// Names the nameless tensors as Model::run would, and returns the required inputs that are still missing.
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

// Chooses open sizes, so that axes with the same symbol agree.
class SizeChooser {
 public:
  SizeChooser(const ModelInfo& model, std::span<const NamedTensor> given) {
    for (const Port& port : model.inputs) {
      if (!port.dims) continue;
      const auto input = std::ranges::find(given, port.name, &NamedTensor::name);
      const bool known = input != given.end() && input->tensor.shape().size() == port.dims->size();
      for (size_t axis = 0; axis < port.dims->size(); ++axis) {
        const Dim& dim = (*port.dims)[axis];
        if (dim.symbol.empty()) continue;
        Dim& shared = symbols_[dim.symbol];
        shared.min = std::max(shared.min, known ? input->tensor.shape()[axis] : dim.min);
        shared.max = std::min(shared.max, known ? input->tensor.shape()[axis] : dim.max);
      }
    }
  }

  int64_t choose(const Dim& dim, int64_t wanted) {
    if (dim.symbol.empty()) return nearest(dim, wanted);
    Dim& shared = symbols_[dim.symbol];
    shared.min = shared.max = nearest(shared, wanted);
    return nearest(dim, shared.min);
  }

 private:
  // Not std::clamp: ranges that contradict each other leave min above max, which the run then reports.
  static int64_t nearest(const Dim& dim, int64_t wanted) {
    return std::max(dim.min, std::min(dim.max, wanted));
  }

  std::map<std::string, Dim> symbols_;
};

// The first that the given inputs fit. If they fit none, the run lists the gears. Null if there are none.
const GearInfo* gear_for(const ModelInfo& model, std::span<const NamedTensor> given) {
  if (model.gears.empty()) return nullptr;
  const auto found = std::ranges::find_if(model.gears, [&](const GearInfo& gear) {
    return std::ranges::all_of(given, [&](const NamedTensor& input) {
      const Port* port = find_input(model, input.name);
      return !port || port->has_default ||
             gear.inputs[port - model.inputs.data()].shape == input.tensor.shape();
    });
  });
  return found == model.gears.end() ? model.gears.data() : &*found;
}

bool is_mask(const Port& port) {
  std::string name = port.name;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return port.dtype == DType::kBool || name.find("mask") != std::string::npos;
}

// Masks are 1, which hides nothing. Other integers are 0, the one index that every table has. Other floats
// lie in [0.5, 1), where logarithms, roots and quotients are all finite.
void fill(Tensor& tensor, bool mask, std::mt19937_64& random) {
  const auto floats = [&]<class Bits>(Bits one, int fraction_bits) {
    for (Bits& bits : tensor.mutable_values<Bits>()) {
      bits = mask ? one : static_cast<Bits>(one - 1 - (random() >> (64 - fraction_bits)));
    }
  };
  switch (tensor.dtype()) {
    case DType::kFloat16:
      return floats(uint16_t{0x3C00}, 10);
    case DType::kBfloat16:
      return floats(uint16_t{0x3F80}, 7);
    case DType::kFloat32:
      return floats(uint32_t{0x3F800000}, 23);
    case DType::kFloat64:
      return floats(uint64_t{0x3FF0000000000000}, 52);
    default:
      uint64_t value = mask ? 1 : 0;  // Its first bytes are the same number in any narrower integer.
      if (is_narrow_float(tensor.dtype())) value = to_narrow_float(tensor.dtype(), mask ? 1 : 0.5);
      const size_t size = size_of(tensor.dtype());
      const int64_t count = tensor.size();
      for (int64_t at = 0; at < count; ++at) std::memcpy(tensor.mutable_data() + at * size, &value, size);
  }
}

// Each string is "1", which is also a number and a word.
Result<Tensor> make_up(const TensorType& type, bool mask, std::mt19937_64& random) {
  CUELIGHT_ASSIGN(Tensor tensor, Tensor::allocate(type));
  if (type.dtype == DType::kString)
    return string_tensor(type.shape, std::vector<std::string_view>(type.size(), "1"));
  fill(tensor, mask, random);
  return tensor;
}

}  // namespace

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

std::string CompletedInputs::assumed_text() const {
  std::string text;
  for (const auto& [name, tensor] : assumed) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, to_string(tensor.type()));
  }
  return text;
}

Failure CompletedInputs::explain(const Error& error) const {
  if (assumed.empty()) return Failure(error);
  return failure(error.kind, "{} (assumed {}; -i or --input-shape sets other sizes)", error.message,
                 assumed_text());
}

Result<CompletedInputs> complete_inputs(const ModelInfo& model, std::vector<NamedTensor> given,
                                        int64_t inner_size) {
  const std::vector<const Port*> missing = assign_names(model, given);
  SizeChooser sizes(model, given);
  const GearInfo* gear = gear_for(model, given);
  CompletedInputs inputs{.tensors = std::move(given)};
  std::mt19937_64 random(1);
  for (const Port* port : missing) {
    if (port->is_optional) continue;
    if (port->is_sequence)
      return invalid("input '{}' is a sequence, which cannot be made up; give it with -i", port->name);
    if (port->map_keys && port->dtype) {
      CUELIGHT_ASSIGN(Tensor empty,
                      pack_maps({{{*port->map_keys, {0}}, nullptr}, {{*port->dtype, {0}}, nullptr}}));
      inputs.tensors.push_back({port->name, std::move(empty)});
      continue;
    }
    if (!port->dims || !port->dtype) {
      return invalid("the model declares no shape for input '{}'; give it with -i or --input-shape",
                     port->name);
    }
    TensorType type{*port->dtype, {}};
    for (const Dim& dim : *port->dims)
      type.shape.push_back(sizes.choose(dim, type.shape.empty() ? 1 : inner_size));
    if (gear) type = gear->inputs[port - model.inputs.data()];
    Result<Tensor> tensor = make_up(type, is_mask(*port), random);
    if (!tensor) return within(fmt::format("input '{}'", port->name), tensor.error());
    inputs.tensors.push_back({port->name, *tensor});
    if (!std::ranges::all_of(*port->dims, &Dim::is_fixed)) inputs.assumed.push_back(inputs.tensors.back());
  }
  return inputs;
}

}  // namespace cuelight::cli
