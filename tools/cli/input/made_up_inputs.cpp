#include "input/made_up_inputs.h"

#include <cstring>
#include <map>
#include <random>

#include "cuelight/runtime/tensor/narrow_floats.h"
#include "input/inputs.h"

namespace cuelight::cli {
namespace {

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

// What an input's name or type says of its values.
struct Filling {
  bool is_mask = false;
  int64_t integer = 0;  // The one index that every table has.
};

Filling filling_of(const Port& port, int64_t length) {
  if (has_word(port.name, {"use_cache"})) return {};  // It picks the branch that needs a past.
  if (port.dtype == DType::kBool || has_word(port.name, {"mask"})) return {true, 1};
  if (port.name == "sr" || has_word(port.name, {"sample_rate", "sampling_rate"})) return {false, kSampleRate};
  // GroupQueryAttention's seqlens_k is the place of the last token.
  if (has_word(port.name, {"seqlens_k"})) return {false, std::max<int64_t>(length - 1, 0)};
  const bool is_length = has_word(port.name, {"length", "_len"}) && !has_word(port.name, {"past"});
  return {false, is_length ? length : 0};
}

// Masks are 1, which hides nothing. Other floats lie in [0.5, 1), where logarithms, roots and quotients are
// all finite.
void fill(Tensor& tensor, Filling filling, std::mt19937_64& random) {
  const bool mask = filling.is_mask;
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
      uint64_t value = filling.integer;  // Its first bytes are the same number in any narrower integer.
      if (is_narrow_float(tensor.dtype())) value = to_narrow_float(tensor.dtype(), mask ? 1 : 0.5);
      const size_t size = size_of(tensor.dtype());
      const int64_t count = tensor.size();
      for (int64_t at = 0; at < count; ++at) std::memcpy(tensor.mutable_data() + at * size, &value, size);
  }
}

// Each string is "1", which is also a number and a word.
Result<Tensor> make_up(const TensorType& type, Filling filling, std::mt19937_64& random) {
  CUELIGHT_ASSIGN(Tensor tensor, Tensor::allocate(type));
  if (type.dtype == DType::kString)
    return string_tensor(type.shape, std::vector<std::string_view>(type.size(), "1"));
  fill(tensor, filling, random);
  return tensor;
}

}  // namespace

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
                                        const OpenSizes& sizes) {
  const std::vector<const Port*> missing = assign_names(model, given);
  SizeChooser chooser(model, given);
  const GearInfo* gear = gear_for(model, given);
  CompletedInputs inputs{.tensors = std::move(given)};
  // First, so that a list with one element for each row of a batch gets the batch's size.
  for (const Port* port : missing) {
    if (port->is_tensor() && port->dtype && port->dims && port->dims->size() > 1)
      chooser.choose(port->dims->front(), size_for_axis(sizes, *port, 0));
  }
  std::vector<std::pair<const Port*, TensorType>> wanted;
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
      type.shape.push_back(chooser.choose(dim, size_for_axis(sizes, *port, type.shape.size())));
    wanted.emplace_back(port, gear ? gear->inputs[port - model.inputs.data()] : type);
  }

  // An input that holds a length tells that of the longest open axis.
  int64_t length = 0;
  const auto note_lengths = [&](const Port* port, const Shape& shape) {
    for (size_t axis = 0; port && port->dims && axis < std::min(shape.size(), port->dims->size()); ++axis) {
      if (!(*port->dims)[axis].is_fixed()) length = std::max(length, shape[axis]);
    }
  };
  for (const auto& [name, tensor] : inputs.tensors) note_lengths(find_input(model, name), tensor.shape());
  for (const auto& [port, type] : wanted) note_lengths(port, type.shape);

  std::mt19937_64 random(1);
  for (const auto& [port, type] : wanted) {
    Result<Tensor> tensor = make_up(type, filling_of(*port, length), random);
    if (!tensor) return within(fmt::format("input '{}'", port->name), tensor.error());
    inputs.tensors.push_back({port->name, *tensor});
    if (!std::ranges::all_of(*port->dims, &Dim::is_fixed)) inputs.assumed.push_back(inputs.tensors.back());
  }
  return inputs;
}

}  // namespace cuelight::cli
