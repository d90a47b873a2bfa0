#pragma once

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/expansion.h"

// Shared by the classical models, which read rows of features and hold their tables in attributes.

namespace cuelight {

// Empty where the node does not set it.
template <class T>
std::span<const T> attribute_list(const Attributes& attributes, std::string_view name) {
  const auto* list = attributes.find<std::vector<T>>(name);
  return list ? std::span<const T>(*list) : std::span<const T>();
}

// The start of an attribute, which must be long enough, without a copy. A schedule keeps its graph, so all
// of a model's schedules read the one table, and share what a kernel packs from it.
template <class T>
Tensor table_view(std::span<const T> list, Shape shape) {
  return {{*kDTypeOf<T>, std::move(shape)}, list.data()};
}

// Features are float32, float64, int32 or int64.
inline Status expect_features(const NodeFacts& node, size_t input = 0) {
  const DType dtype = node.input(input).dtype;
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kInt32 ||
      dtype == DType::kInt64)
    return {};
  return unsupported("{} inputs are not supported", name_of(dtype));
}

struct FeatureRows {
  int64_t count = 1;
  int64_t features = 1;

  // A vector is one row. Otherwise a row is all axes but the first.
  explicit FeatureRows(const TensorType& type)
      : count(type.rank() < 2 ? 1 : type.shape[0]),
        features(type.rank() < 2 ? type.size() : size_between(type.shape, 1, type.rank())) {}
};

// The first input is one row of that many features, or a matrix of such rows.
inline Status expect_feature_count(const NodeFacts& node, int64_t features) {
  const TensorType& type = node.input(0);
  if (FeatureRows(type).features == features && (type.rank() < 3 || type.shape[1] == features)) return {};
  return invalid("the input has shape {0}, but the model takes [rows,{1}] or [{1}]", to_string(type.shape),
                 features);
}

// An input as a matrix of float32.
inline ValueId float_rows(const NodeFacts& node, Expansion& expansion, size_t input = 0) {
  const TensorType& type = node.input(input);
  const FeatureRows rows(type);
  ValueId value = expansion.input(input);
  if (type.dtype != DType::kFloat32) value = expansion.cast(value, DType::kFloat32);
  return type.rank() == 2 ? value : expansion.reshape(value, {rows.count, rows.features});
}

// In files of their own, and added with those of the same kind.
void add_score_rules(Rules& rules);
void add_svm_rules(Rules& rules);
void add_map_rules(Rules& rules);

}  // namespace cuelight
