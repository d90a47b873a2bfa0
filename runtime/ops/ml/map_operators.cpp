#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/ml/features.h"
#include "cuelight/runtime/ops/ml/lookup.h"
#include "cuelight/runtime/ops/text/number_text.h"
#include "cuelight/runtime/ops/text/string_output.h"
#include "cuelight/runtime/ops/text/text.h"
#include "cuelight/runtime/tensor/key_order.h"
#include "cuelight/runtime/tensor/maps.h"

namespace cuelight {
namespace {

Result<Tensor> places_in_key_order(const Tensor& keys) {
  const std::vector<int64_t> places = order_of_distinct_keys(keys);
  return Tensor::of({std::ssize(places)}, places);
}

// Sorted, as ONNX Runtime's maps are.
struct ZipMapKeys final : Prepared {
  Tensor keys;
  Tensor columns;  // Of the input, for each key.
  int64_t labels = 0;
};

Result<PreparedPtr> prepare_zip_map(const Node& node) {
  CUELIGHT_ASSIGN(const Tensor labels,
                  one_list_of(node.attributes, {"classlabels_int64s", "classlabels_strings"}));
  const StopCheck stop_check = check_stop;
  WorkMeter meter(stop_check);
  auto prepared = std::make_unique<ZipMapKeys>();
  prepared->labels = labels.size();
  CUELIGHT_ASSIGN(prepared->columns, places_in_key_order(labels));
  CUELIGHT_ASSIGN(prepared->keys, take_or(labels, prepared->columns, {}, meter));
  return prepared;
}

Result<std::vector<Tensor>> zip_maps(const NodeFacts& node, const StopCheck& stop_check) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the input", {DType::kFloat32}));
  const auto& prepared = node.prepared<ZipMapKeys>();
  const Shape& shape = node.input(0).shape;
  if (shape.empty() || shape.size() > 2 || shape.back() != prepared.labels) {
    return invalid("the input has shape {0}, but for {1} labels must have [rows,{1}] or [{1}]",
                   to_string(shape), prepared.labels);
  }
  const int64_t rows = FeatureRows(node.input(0)).count;
  const std::span<const int64_t> columns = prepared.columns.values<int64_t>();
  CUELIGHT_ASSIGN(Tensor values, Tensor::allocate({DType::kFloat32, {rows, std::ssize(columns)}}));
  const float* from = node.constant(0)->values<float>().data();
  float* to = values.mutable_values<float>().data();
  WorkMeter meter(stop_check);
  for (int64_t row = 0; row < rows; ++row, from += prepared.labels) {
    for (const int64_t column : columns) *to++ = from[column];
    CUELIGHT_TRY(meter.spend(prepared.labels));
  }
  CUELIGHT_ASSIGN(Tensor maps, pack_maps({prepared.keys, std::move(values)}));
  return std::vector{std::move(maps)};
}

Result<Maps> single_map_input(const NodeFacts& node) {
  CUELIGHT_ASSIGN(Maps map, unpack_maps(*node.constant(0)));
  if (map.is_sequence()) return invalid("the input is a sequence of maps, but must be one map");
  return map;
}

// Zero, or the empty string.
Result<Tensor> absent_feature(DType dtype) {
  if (dtype == DType::kString) return one_string("");
  static constexpr uint64_t kZero = 0;
  return Tensor({dtype, {}}, &kZero);
}

struct DictVocabulary final : Prepared {
  Tensor keys;  // One row.
};

Result<PreparedPtr> prepare_dict_vectorizer(const Node& node) {
  CUELIGHT_ASSIGN(const Tensor keys, one_list_of(node.attributes, {"int64_vocabulary", "string_vocabulary"}));
  auto vocabulary = std::make_unique<DictVocabulary>();
  vocabulary->keys = keys.reshaped({1, keys.size()});
  return vocabulary;
}

Result<std::vector<Tensor>> vectorize_dict(const NodeFacts& node, const StopCheck& stop_check) {
  const Tensor& vocabulary = node.prepared<DictVocabulary>().keys;
  CUELIGHT_ASSIGN(const Maps map, single_map_input(node));
  if (map.keys.dtype() != vocabulary.dtype()) {
    return invalid("the map's keys are {}, but the vocabulary is {}", name_of(map.keys.dtype()),
                   name_of(vocabulary.dtype()));
  }
  WorkMeter meter(stop_check);
  CUELIGHT_ASSIGN(const KeyIndex index, KeyIndex::of(map.keys, {.last_wins = true}, meter));
  CUELIGHT_ASSIGN(const Tensor places, index.places_of(vocabulary, meter));
  CUELIGHT_ASSIGN(const Tensor absent, absent_feature(map.values.dtype()));
  CUELIGHT_ASSIGN(Tensor row, take_or(map.values, places, absent, meter));
  return std::vector{std::move(row)};
}

Result<Tensor> cast_map_values(const Tensor& values, DType dtype, WorkMeter& meter) {
  if (values.dtype() == dtype) return values;
  if (dtype == DType::kString) {
    constexpr int64_t kLongestFloatText = 47;  // A sign, 39 digits, a point and 6 more.
    return written_strings(
        values.shape(), meter, [](int64_t) { return kLongestFloatText; },
        [&](int64_t index, char* to) { return fmt::format_to(to, "{:f}", values.as_double(index)); });
  }
  if (values.dtype() == DType::kFloat32) return truncated_to_int64(values, meter);
  CUELIGHT_ASSIGN(Tensor wide, strings_to_numbers(values, widest_of_its_kind(dtype), meter));
  if (dtype == DType::kInt64) return wide;
  CUELIGHT_ASSIGN(Tensor narrow, Tensor::allocate({dtype, values.shape()}));
  std::ranges::copy(wide.values<double>(), narrow.mutable_values<float>().begin());
  return narrow;
}

// Each key is a place in the row, and those past its end are left out.
Result<Tensor> sparse_map_places(const NodeFacts& node, const Tensor& keys, WorkMeter& meter) {
  CUELIGHT_ASSIGN(const int64_t width, integer_attribute(node, "max_map", 1, 1));
  CUELIGHT_ASSIGN(Tensor result, Tensor::allocate({DType::kInt64, {width}}));
  int64_t* places = result.mutable_values<int64_t>().data();
  CUELIGHT_TRY(meter.in_chunks(width, [&](int64_t begin, int64_t end) {
    std::fill(places + begin, places + end, KeyIndex::kAbsent);
  }));
  int64_t place = 0;
  for (const int64_t key : keys.values<int64_t>()) {
    if (key < 0) return invalid("the map has the key {}, but those of a sparse map may not be negative", key);
    if (key < width) places[key] = place;
    ++place;
  }
  return result;
}

Result<std::vector<Tensor>> cast_map(const NodeFacts& node, const StopCheck& stop_check) {
  constexpr DType kTargets[] = {DType::kFloat32, DType::kInt64, DType::kString};
  CUELIGHT_ASSIGN(const size_t target, exact_choice(node, "cast_to", {"TO_FLOAT", "TO_INT64", "TO_STRING"}));
  CUELIGHT_ASSIGN(const size_t is_sparse, exact_choice(node, "map_form", {"DENSE", "SPARSE"}));
  CUELIGHT_ASSIGN(const Maps map, single_map_input(node));
  if (map.keys.dtype() != DType::kInt64 ||
      (map.values.dtype() != DType::kFloat32 && map.values.dtype() != DType::kString)) {
    return invalid("the map is from {} to {}, but must be from int64 to float32 or strings",
                   name_of(map.keys.dtype()), name_of(map.values.dtype()));
  }
  const DType dtype = kTargets[target];
  WorkMeter meter(stop_check);
  CUELIGHT_ASSIGN(const Tensor values, cast_map_values(map.values, dtype, meter));
  CUELIGHT_ASSIGN(const Tensor places,
                  is_sparse ? sparse_map_places(node, map.keys, meter) : places_in_key_order(map.keys));
  // That text is what ONNX Runtime pads with.
  CUELIGHT_ASSIGN(const Tensor absent, dtype == DType::kString ? one_string("0.f") : absent_feature(dtype));
  CUELIGHT_ASSIGN(Tensor row, take_or(values, places.reshaped({1, places.size()}), absent, meter));
  return std::vector{std::move(row)};
}

bool cast_map_gives_strings(const Node& node, size_t /*output*/) {
  return node.attributes.text("cast_to", "") == "TO_STRING";
}

// Only a map from integers may hold strings.
bool dict_vectorizer_gives_strings(const Node& node, size_t /*output*/) {
  return attribute_list<std::string>(node.attributes, "string_vocabulary").empty();
}

}  // namespace

void add_map_rules(Rules& rules) {
  rules.push_back({.name = "ai.onnx.ml.ZipMap",
                   .attributes = {{"classlabels_int64s", kInts}, {"classlabels_strings", kStrings}},
                   .on_host = zip_maps,
                   .prepare = prepare_zip_map,
                   .gives_strings = first_output_is_strings});
  rules.push_back({.name = "ai.onnx.ml.DictVectorizer",
                   .attributes = {{"int64_vocabulary", kInts}, {"string_vocabulary", kStrings}},
                   .on_host = vectorize_dict,
                   .prepare = prepare_dict_vectorizer,
                   .gives_strings = dict_vectorizer_gives_strings});
  rules.push_back({.name = "ai.onnx.ml.CastMap",
                   .attributes = {{"cast_to", kString}, {"map_form", kString}, {"max_map", kInt}},
                   .on_host = cast_map,
                   .gives_strings = cast_map_gives_strings});
}

}  // namespace cuelight
