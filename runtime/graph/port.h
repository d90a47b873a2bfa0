#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cuelight/runtime/tensor/dtype.h"

namespace cuelight {

// The sizes that one axis of a model's input or output may have.
struct Dim {
  static constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

  int64_t min = 0;
  int64_t max = kUnbounded;
  std::string symbol;  // The model's name for it, if any.

  bool is_fixed() const { return min == max; }
};

// A model's input or output, as the model declares it.
struct Port {
  std::string name;
  std::optional<DType> dtype;            // Inputs always have one.
  std::optional<std::vector<Dim>> dims;  // Empty where even the rank is open.
  bool has_default = false;              // An input that a run may leave out.
  bool is_sequence = false;              // Of tensors, which `dtype` and `dims` then describe.
  bool is_optional = false;              // It may be nothing, as such an input is when a run leaves it out.
  std::optional<DType> map_keys;         // Of a map, or a sequence of maps. `dtype` is then the values'.

  bool is_tensor() const { return !is_sequence && !is_optional && !map_keys; }
  // Of the Tensor that holds its value.
  std::optional<DType> held_dtype() const {
    return map_keys ? DType::kMaps : is_sequence ? DType::kSequence : dtype;
  }
  bool is_required() const { return !has_default && !is_optional; }
};

// An input that is declared with no axes takes any shape, as exporters also write that for an unknown one.
// The name of an axis is only a label, so axes that share one may differ.
bool takes_shape(const Port& input, std::span<const int64_t> shape);

// "int64[batch,1~512]", with "?" for what is open and has no name; "optional(sequence(float32[2]))";
// "sequence(map(int64,float32))".
std::string type_text(const Port& port);

}  // namespace cuelight
