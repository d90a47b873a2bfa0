#include "cuelight/runtime/ops/image/preprocess.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

constexpr size_t kImageRank = 4;

Result<Port> read_original_port(const Attributes& attributes) {
  const int64_t to = attributes.integer("to", 0);
  if (to != static_cast<int64_t>(DType::kFloat32) && to != static_cast<int64_t>(DType::kFloat16))
    return invalid("'to' must be float32 or float16, not type number {}", to);
  const Shape least = attributes.integers("min_shape");
  const Shape most = attributes.integers("max_shape");
  const auto symbols = attributes.get<std::vector<std::string>>("axis_names", {});
  if (least.size() != kImageRank || most.size() != kImageRank || symbols.size() != kImageRank)
    return invalid("'min_shape', 'max_shape' and 'axis_names' must each have {} elements", kImageRank);
  std::vector<Dim> dims;
  for (size_t axis = 0; axis < kImageRank; ++axis) {
    if (least[axis] < 0 || least[axis] > most[axis])
      return invalid("there is no shape from {} to {}", to_string(least), to_string(most));
    dims.push_back({least[axis], most[axis], symbols[axis]});
  }
  return Port{.dtype = static_cast<DType>(to), .dims = std::move(dims)};
}

Status check_dynamic_inputs(const NodeFacts& node, const ImageInput& input) {
  const TensorType& pixels = node.input(0);
  if (pixels.rank() != 2 || pixels.shape[1] > input.max_src_image_size) {
    return invalid(
        "the pixels have shape {}, but must be [batch,bytes], with at most max_src_image_size {} bytes",
        to_string(pixels.shape), input.max_src_image_size);
  }
  const TensorType& records = node.input(1);
  if (records.dtype != DType::kFloat64 || records.rank() != 2 || records.shape[1] != std::ssize(image_keys()))
    return invalid("the settings are {}, but must be float64[batch,{}]", to_string(records),
                   image_keys().size());
  if (records.shape[0] != 1 && records.shape[0] != pixels.shape[0]) {
    return invalid(
        "there are settings for {} images, but the batch has {}; give one for each, or one for all",
        records.shape[0], pixels.shape[0]);
  }
  return {};
}

Result<Types> infer_preprocess(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const ImageInput input, read_preprocess_attributes(node.attributes()));
  const ImageTarget target = target_of(input);
  const TensorType& pixels = node.input(0);
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the pixels", {DType::kUint8}));
  int64_t height = target.height.min;
  int64_t width = target.width.min;
  if (node.has_input(1)) {
    CUELIGHT_TRY(check_dynamic_inputs(node, input));
    if (!target.height.is_fixed() || !target.width.is_fixed())
      return invalid("with settings for each run, the output's height and width must be fixed");
  } else {
    CUELIGHT_ASSIGN(const ImageSettings settings, with_size_of(pixels.shape, input.settings));
    CUELIGHT_ASSIGN(const ImageGeometry geometry, fit_image(settings, target));
    height = geometry.rows.size();
    width = geometry.columns.size();
  }
  const int64_t batch = pixels.shape[0];
  return Types{{*input.original.dtype, input.channels_last ? Shape{batch, height, width, target.channels}
                                                           : Shape{batch, target.channels, height, width}}};
}

}  // namespace

Attributes preprocess_attributes(const ImageInput& input) {
  Shape least;
  Shape most;
  std::vector<std::string> symbols;
  for (const Dim& dim : *input.original.dims) {
    least.push_back(dim.min);
    most.push_back(dim.max);
    symbols.push_back(dim.symbol);
  }
  Attributes attributes{{{"to", static_cast<int64_t>(*input.original.dtype)},
                         {"min_shape", least},
                         {"max_shape", most},
                         {"axis_names", symbols},
                         {"channels_last", int64_t{input.channels_last}},
                         {"max_src_image_size", input.max_src_image_size}}};
  for (const ImageKey& key : image_keys()) {
    const double value = key.get(input.settings);
    AttributeValue& stored = attributes.all.emplace_back(Attribute{std::string(key.name)}).value;
    if (key.kind == ImageKey::Kind::kReal) {
      stored = static_cast<float>(value);
    } else {
      stored = static_cast<int64_t>(value);
    }
  }
  return attributes;
}

Result<ImageInput> read_preprocess_attributes(const Attributes& attributes) {
  CUELIGHT_ASSIGN(Port original, read_original_port(attributes));
  ImageInput input{.original = std::move(original),
                   .channels_last = attributes.integer("channels_last", 0) != 0,
                   .max_src_image_size = attributes.integer("max_src_image_size", 0)};
  const Dim& channels = input.original.dims.value()[input.channels_last ? 3 : 1];
  if (!channels.is_fixed() || (channels.min != 1 && channels.min != 3))
    return invalid("the output must have 1 or 3 channels, but is {}", type_text(input.original));
  for (const ImageKey& key : image_keys()) {
    if (const auto* real = attributes.find<float>(key.name)) CUELIGHT_TRY(key.set(input.settings, *real));
    if (const auto* whole = attributes.find<int64_t>(key.name))
      CUELIGHT_TRY(key.set(input.settings, static_cast<double>(*whole)));
  }
  return input;
}

ImageTarget target_of(const ImageInput& input) {
  const std::vector<Dim>& dims = *input.original.dims;
  return input.channels_last ? ImageTarget{dims[3].min, dims[1], dims[2]}
                             : ImageTarget{dims[1].min, dims[2], dims[3]};
}

void add_preprocess_rules(Rules& rules) {
  OpRule rule{.name = kPreprocessOp,
              .inputs = {1, 2},
              .attributes = {{"to", kInt, true},
                             {"min_shape", kInts, true},
                             {"max_shape", kInts, true},
                             {"axis_names", kStrings, true},
                             {"channels_last", kInt},
                             {"max_src_image_size", kInt}},
              .infer = infer_preprocess};
  for (const ImageKey& key : image_keys())
    rule.attributes.push_back({key.name, key.kind == ImageKey::Kind::kReal ? kFloat : kInt});
  rules.push_back(std::move(rule));
}

}  // namespace cuelight
