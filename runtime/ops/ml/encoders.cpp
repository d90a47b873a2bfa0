#include <numeric>

#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/ml/features.h"
#include "cuelight/runtime/ops/ml/lookup.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/support/work_limits.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

struct LabelTable {
  KeyIndex index;
  Tensor values;
  Tensor fallback;
};

// The input's type picks the table. CategoryMapper and the first LabelEncoder have one for each direction.
struct LabelTables final : Prepared {
  std::vector<LabelTable> tables;
};

// A default_* attribute counts only for values of its very type.
Result<Tensor> default_label(const Attributes& attributes, DType dtype) {
  if (const auto* given = attributes.find<Tensor>("default_tensor")) {
    if (given->dtype() == dtype && given->size() == 1) return *given;
    return invalid("default_tensor is {}, but must be one {}", to_string(given->type()), name_of(dtype));
  }
  switch (dtype) {
    case DType::kString:
      return one_string(attributes.text("default_string", "_Unused"));
    case DType::kFloat32:
      return Tensor::of<float>({}, {attributes.real("default_float", -0.0f)});
    case DType::kFloat64:
      return Tensor::of<double>({}, {-0.0});
    case DType::kInt64:
      return Tensor::of<int64_t>({}, {attributes.integer("default_int64", -1)});
    case DType::kInt32:
      return Tensor::of<int32_t>({}, {-1});
    case DType::kInt16:
      return Tensor::of<int16_t>({}, {-1});
    default:
      return unsupported("{} values are not supported", name_of(dtype));
  }
}

Status add_label_table(LabelTables& to, const Node& node, const Tensor& keys, const Tensor& values,
                       KeyIndex::Options options) {
  if (keys.size() != values.size())
    return invalid("it has {} keys, but {} values", keys.size(), values.size());
  const StopCheck stop_check = check_stop;
  WorkMeter meter(stop_check);
  CUELIGHT_ASSIGN(KeyIndex index, KeyIndex::of(keys, options, meter));
  CUELIGHT_ASSIGN(Tensor fallback, default_label(node.attributes, values.dtype()));
  to.tables.push_back({std::move(index), values, std::move(fallback)});
  return {};
}

Result<PreparedPtr> two_way_label_tables(const Node& node, std::string_view strings_name,
                                         const std::vector<int64_t>& numbers) {
  const auto texts = attribute_list<std::string>(node.attributes, strings_name);
  CUELIGHT_ASSIGN(const Tensor strings, string_tensor({std::ssize(texts)}, texts));
  CUELIGHT_ASSIGN(const Tensor integers, Tensor::of({std::ssize(numbers)}, numbers));
  auto tables = std::make_unique<LabelTables>();
  CUELIGHT_TRY(add_label_table(*tables, node, strings, integers, {.last_wins = true}));
  CUELIGHT_TRY(add_label_table(*tables, node, integers, strings, {.last_wins = true}));
  return tables;
}

Result<PreparedPtr> prepare_category_mapper(const Node& node) {
  return two_way_label_tables(node, "cats_strings", node.attributes.integers("cats_int64s"));
}

Result<PreparedPtr> prepare_label_encoder(const Node& node) {
  const auto* classes = node.attributes.find<std::vector<std::string>>("classes_strings");
  if (node.opset == 1) {
    if (!classes) return invalid("at opset 1 it needs classes_strings");
    std::vector<int64_t> places(classes->size());
    std::iota(places.begin(), places.end(), 0);
    return two_way_label_tables(node, "classes_strings", places);
  }
  CUELIGHT_ASSIGN(const Tensor keys, one_list_of(node.attributes, {"keys_floats", "keys_int64s",
                                                                   "keys_strings", "keys_tensor"}));
  CUELIGHT_ASSIGN(const Tensor values, one_list_of(node.attributes, {"values_floats", "values_int64s",
                                                                     "values_strings", "values_tensor"}));
  auto tables = std::make_unique<LabelTables>();
  CUELIGHT_TRY(add_label_table(*tables, node, keys, values, {.nan_matches = node.opset >= 4}));
  return tables;
}

Result<std::vector<Tensor>> look_labels_up(const NodeFacts& node, const StopCheck& stop_check) {
  const Tensor& input = *node.constant(0);
  const std::vector<LabelTable>& tables = node.prepared<LabelTables>().tables;
  for (const LabelTable& table : tables) {
    if (table.index.keys().dtype() != input.dtype()) continue;
    WorkMeter meter(stop_check);
    CUELIGHT_ASSIGN(const Tensor places, table.index.places_of(input, meter));
    CUELIGHT_ASSIGN(Tensor output, take_or(table.values, places, table.fallback, meter));
    return std::vector{std::move(output)};
  }
  return invalid("the input is {}, but the keys are {}", name_of(input.dtype()),
                 tables.size() == 1 ? name_of(tables[0].index.keys().dtype()) : "strings or int64");
}

bool label_encoder_gives_strings(const Node& node, size_t /*output*/) {
  const auto* values = node.attributes.find<Tensor>("values_tensor");
  return node.opset == 1 || (values && values->dtype() == DType::kString) ||
         !attribute_list<std::string>(node.attributes, "values_strings").empty();
}

struct OneHotCategories final : Prepared {
  KeyIndex index;
};

Result<PreparedPtr> prepare_one_hot_encoder(const Node& node) {
  CUELIGHT_ASSIGN(Tensor keys, one_list_of(node.attributes, {"cats_int64s", "cats_strings"}));
  const StopCheck stop_check = check_stop;
  WorkMeter meter(stop_check);
  auto categories = std::make_unique<OneHotCategories>();
  CUELIGHT_ASSIGN(categories->index, KeyIndex::of(std::move(keys), {.last_wins = true}, meter));
  return categories;
}

Failure unknown_category(const Tensor& input, int64_t index) {
  const std::string shown = input.dtype() == DType::kString
                                ? fmt::format("'{}'", printable(string_at(input, index)))
                                : fmt::format("{}", input.as_double(index));
  return invalid("{} (element {} of the input) is not among the categories, and zeros is 0", shown, index);
}

Result<std::vector<Tensor>> encode_one_hot(const NodeFacts& node, const StopCheck& stop_check) {
  const KeyIndex& categories = node.prepared<OneHotCategories>().index;
  const Tensor& input = *node.constant(0);
  const bool is_text = input.dtype() == DType::kString;
  if (!is_text) CUELIGHT_TRY(expect_features(node));
  WorkMeter meter(stop_check);
  CUELIGHT_ASSIGN(const Tensor keys, is_text ? Result<Tensor>(input) : truncated_to_int64(input, meter));
  CUELIGHT_ASSIGN(const Tensor found, categories.places_of(keys, meter));

  const int64_t width = categories.keys().size();
  Shape shape = input.shape();
  shape.push_back(width);
  CUELIGHT_ASSIGN(Tensor output, Tensor::allocate({DType::kFloat32, std::move(shape)}));
  const bool allows_unknown = node.attributes().integer("zeros", 1) != 0;
  const std::span<const int64_t> places = found.values<int64_t>();
  float* rows = output.mutable_values<float>().data();
  CUELIGHT_TRY(meter.in_chunks(
      output.size(), [&](int64_t begin, int64_t end) { std::fill(rows + begin, rows + end, 0.0f); }));
  std::optional<int64_t> unknown;
  CUELIGHT_TRY(meter.in_chunks(std::ssize(places), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      if (places[index] != KeyIndex::kAbsent) {
        rows[index * width + places[index]] = 1;
      } else if (!unknown) {
        unknown = index;
      }
    }
  }));
  if (unknown && !allows_unknown) return unknown_category(input, *unknown);
  return std::vector{std::move(output)};
}

}  // namespace

void add_encoders_rules(Rules& rules) {
  rules.push_back({.name = "ai.onnx.ml.LabelEncoder",
                   .attributes = {{"classes_strings", kStrings},
                                  {"default_float", kFloat},
                                  {"default_int64", kInt},
                                  {"default_string", kString},
                                  {"default_tensor", kTensor},
                                  {"keys_floats", kFloats},
                                  {"keys_int64s", kInts},
                                  {"keys_strings", kStrings},
                                  {"keys_tensor", kTensor},
                                  {"values_floats", kFloats},
                                  {"values_int64s", kInts},
                                  {"values_strings", kStrings},
                                  {"values_tensor", kTensor}},
                   .on_host = look_labels_up,
                   .prepare = prepare_label_encoder,
                   .gives_strings = label_encoder_gives_strings});
  rules.push_back({.name = "ai.onnx.ml.CategoryMapper",
                   .attributes = {{"cats_int64s", kInts, true},
                                  {"cats_strings", kStrings, true},
                                  {"default_int64", kInt},
                                  {"default_string", kString}},
                   .on_host = look_labels_up,
                   .prepare = prepare_category_mapper,
                   .gives_strings = [](const Node&, size_t) { return true; }});
  rules.push_back({.name = "ai.onnx.ml.OneHotEncoder",
                   .attributes = {{"cats_int64s", kInts}, {"cats_strings", kStrings}, {"zeros", kInt}},
                   .on_host = encode_one_hot,
                   .prepare = prepare_one_hot_encoder});
  add_map_rules(rules);
}

}  // namespace cuelight
