#include <cmath>

#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/ml/features.h"

namespace cuelight {
namespace {

// How many numbers Scaler and Imputer may have, which then repeat through the input. As in ONNX Runtime, it
// is the size of the second axis even where there are more.
Result<int64_t> feature_period(const NodeFacts& node) {
  CUELIGHT_TRY(expect_features(node));
  const Shape& shape = node.input(0).shape;
  if (shape.empty()) return invalid("the input is a scalar, but must have an axis of features");
  return shape[shape.size() == 1 ? 0 : 1];
}

// Sets the output to compute(input), which sees a last axis that a list of `length` broadcasts to.
template <class Compute>
void expand_by_feature(const NodeFacts& node, Expansion& expansion, int64_t length, Compute compute) {
  const TensorType& type = node.input(0);
  if (length == 1 || length == type.shape.back()) return expansion.set_output(0, compute(expansion.input(0)));
  const ValueId rows = expansion.reshape(expansion.input(0), {type.size() / length, length});
  expansion.set_output(0, expansion.reshape(compute(rows), type.shape));
}

template <class T>
ValueId feature_list(Expansion& expansion, std::span<const T> list, DType dtype) {
  const ValueId table = expansion.constant(table_view(list, {std::ssize(list)}));
  return dtype == kDTypeOf<T> ? table : expansion.cast(table, dtype);
}

Result<Types> infer_scaler(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const int64_t features, feature_period(node));
  const int64_t scales = std::ssize(attribute_list<float>(node.attributes(), "scale"));
  const int64_t offsets = std::ssize(attribute_list<float>(node.attributes(), "offset"));
  if (scales != offsets) return invalid("scale has {} numbers, but offset has {}", scales, offsets);
  if (scales == 0 || (scales != 1 && scales != features))
    return invalid("scale has {} numbers, but the input has {} features", scales, features);
  return one_output(DType::kFloat32, node.input(0).shape);
}

Status expand_scaler(const NodeFacts& node, Expansion& expansion) {
  const auto scale = attribute_list<float>(node.attributes(), "scale");
  const auto offset = attribute_list<float>(node.attributes(), "offset");
  const DType given = node.input(0).dtype;
  const DType real = given == DType::kFloat64 ? given : DType::kFloat32;
  expand_by_feature(node, expansion, std::ssize(scale), [&](ValueId x) {
    x = expansion.add("Sub",
                      {given == real ? x : expansion.cast(x, real), feature_list(expansion, offset, real)});
    x = expansion.add("Mul", {x, feature_list(expansion, scale, real)});
    return real == DType::kFloat32 ? x : expansion.cast(x, DType::kFloat32);
  });
  return {};
}

Result<Types> infer_imputer(const NodeFacts& node) {
  CUELIGHT_TRY(feature_period(node));
  const bool has_reals = !attribute_list<float>(node.attributes(), "imputed_value_floats").empty();
  const bool has_integers = !attribute_list<int64_t>(node.attributes(), "imputed_value_int64s").empty();
  const DType dtype = node.input(0).dtype;
  if (has_reals == has_integers || has_reals != is_floating(dtype)) {
    return invalid("the input is {}, so it needs imputed_value_{} and no other values", name_of(dtype),
                   is_floating(dtype) ? "floats" : "int64s");
  }
  return Types{node.input(0)};
}

template <class T>
Status expand_imputer_of(const NodeFacts& node, Expansion& expansion, std::string_view list, T missing) {
  CUELIGHT_ASSIGN(const int64_t features, feature_period(node));
  auto values = attribute_list<T>(node.attributes(), list);
  if (std::ssize(values) != features) values = values.first(1);  // As in ONNX Runtime.
  const DType dtype = node.input(0).dtype;
  expand_by_feature(node, expansion, std::ssize(values), [&](ValueId x) {
    const ValueId is_missing =
        std::isnan(missing)
            ? expansion.add("IsNaN", {x})
            : expansion.add("Equal",
                            {x, expansion.cast(expansion.constant(Tensor::of<T>({}, {missing})), dtype)});
    return expansion.add("Where", {is_missing, feature_list(expansion, values, dtype), x});
  });
  return {};
}

Status expand_imputer(const NodeFacts& node, Expansion& expansion) {
  const Attributes& attributes = node.attributes();
  return is_floating(node.input(0).dtype) ? expand_imputer_of(node, expansion, "imputed_value_floats",
                                                              attributes.real("replaced_value_float", 0))
                                          : expand_imputer_of(node, expansion, "imputed_value_int64s",
                                                              attributes.integer("replaced_value_int64", 0));
}

Result<Types> infer_normalizer(const NodeFacts& node) {
  CUELIGHT_TRY(expect_features(node));
  CUELIGHT_TRY(exact_choice(node, "norm", {"MAX", "L1", "L2"}));
  const Shape& shape = node.input(0).shape;
  if (shape.empty() || shape.size() > 2)
    return invalid("the input has shape {}, but must be a vector or a matrix", to_string(shape));
  return one_output(DType::kFloat32, shape);
}

Result<Types> infer_binarizer(const NodeFacts& node) {
  CUELIGHT_TRY(expect_features(node));
  return Types{node.input(0)};
}

Result<Types> infer_feature_vectorizer(const NodeFacts& node) {
  const auto widths = attribute_list<int64_t>(node.attributes(), "inputdimensions");
  if (widths.size() != node.input_count())
    return invalid("it has {} inputs, but inputdimensions is for {}", node.input_count(), widths.size());
  const int64_t rows = FeatureRows(node.input(0)).count;
  int64_t total = 0;
  for (size_t input = 0; input < widths.size(); ++input) {
    CUELIGHT_TRY(expect_features(node, input));
    if (const int64_t own = FeatureRows(node.input(input)).count; own != rows)
      return invalid("input {} has {} rows, but input 0 has {}", input, own, rows);
    if (widths[input] < 0 || widths[input] > kMaxTensorBytes - total)
      return invalid("inputdimensions has {}, which is no number of features", widths[input]);
    total += widths[input];
  }
  return one_output(DType::kFloat32, {rows, total});
}

// Each input is cut, or padded with zeros, to its width.
Status expand_feature_vectorizer(const NodeFacts& node, Expansion& expansion) {
  const auto widths = attribute_list<int64_t>(node.attributes(), "inputdimensions");
  std::vector<ValueId> parts(widths.size());
  for (size_t input = 0; input < widths.size(); ++input) {
    const int64_t lacking = widths[input] - FeatureRows(node.input(input)).features;
    ValueId& part = parts[input] = float_rows(node, expansion, input);
    if (lacking < 0) part = expansion.slice(part, 1, 0, widths[input]);
    if (lacking > 0) part = expansion.add("Pad", {part, expansion.integers({0, 0, 0, lacking})});
  }
  expansion.set_output(0, expansion.add("Concat", std::move(parts), {{"axis", int64_t{1}}}));
  return {};
}

// A vector counts as one row.
Result<Types> infer_array_feature_extractor(const NodeFacts& node) {
  CUELIGHT_TRY(expect_input_dtype(node, 1, "the indices", {DType::kInt64}));
  TensorType type = node.input(0);
  if (type.rank() == 0) return invalid("the input is a scalar, but must have an axis of features");
  if (type.rank() == 1) type.shape.insert(type.shape.begin(), 1);
  type.shape.back() = node.input(1).size();
  return Types{type};
}

}  // namespace

void add_feature_scaling_rules(Rules& rules) {
  rules.push_back({.name = "ai.onnx.ml.Scaler",
                   .attributes = {{"offset", kFloats}, {"scale", kFloats}},
                   .infer = infer_scaler,
                   .expand = expand_scaler});
  rules.push_back({.name = "ai.onnx.ml.Imputer",
                   .attributes = {{"imputed_value_floats", kFloats},
                                  {"imputed_value_int64s", kInts},
                                  {"replaced_value_float", kFloat},
                                  {"replaced_value_int64", kInt}},
                   .infer = infer_imputer,
                   .expand = expand_imputer});
  rules.push_back(
      {.name = "ai.onnx.ml.Normalizer", .attributes = {{"norm", kString}}, .infer = infer_normalizer});
  rules.push_back(
      {.name = "ai.onnx.ml.Binarizer", .attributes = {{"threshold", kFloat}}, .infer = infer_binarizer});
  rules.push_back({.name = "ai.onnx.ml.FeatureVectorizer",
                   .inputs = {1, kVariadic},
                   .attributes = {{"inputdimensions", kInts, true}},
                   .infer = infer_feature_vectorizer,
                   .expand = expand_feature_vectorizer});
  rules.push_back(
      {.name = "ai.onnx.ml.ArrayFeatureExtractor", .inputs = {2, 2}, .infer = infer_array_feature_extractor});
}

}  // namespace cuelight
