#pragma once

// Custom operators: see docs/custom-operators.md. Nothing here needs linking, so a library of operators
// depends on no other, and loads into the command, which is linked statically.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cuelight/runtime/tensor/dtype.h"

namespace cuelight {

// Libraries are compiled with the layout of all that is in this file, so any change to that needs a new one.
constexpr uint32_t kCustomOperatorVersion = 1;

struct CustomType {
  DType dtype = DType::kFloat32;
  std::vector<int64_t> shape;
};

struct CustomTensorAttribute {
  CustomType type;
  std::span<const std::byte> bytes;
};

// Its views last for the call that got it.
using CustomAttribute =
    std::variant<int64_t, float, std::string_view, std::span<const int64_t>, std::span<const float>,
                 std::span<const std::string>, CustomTensorAttribute>;

// One node of a custom operator. Tensors are dense and row-major. A call for what is not there, or is of
// another type, throws an exception that says so.
class CustomNode {
 public:
  virtual std::string_view name() const = 0;
  // The model's version of the operator's domain.
  virtual int opset() const = 0;

  // The counts include operands that the node omits.
  virtual size_t input_count() const = 0;
  virtual size_t output_count() const = 0;
  virtual bool has_input(size_t index) const = 0;
  virtual bool has_output(size_t index) const = 0;

  virtual CustomType input_type(size_t index) const = 0;
  // Outside `compute`, only the operator's `shape_inputs` have data.
  virtual std::span<const std::byte> input_bytes(size_t index, DType dtype) const = 0;
  template <class T>
  std::span<const T> input(size_t index) const {
    const std::span<const std::byte> bytes = input_bytes(index, dtype_of<T>());
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  virtual std::vector<std::string_view> attribute_names() const = 0;
  virtual std::optional<CustomAttribute> find_attribute(std::string_view name) const = 0;
  // T is one of CustomAttribute's. Without `otherwise`, the node must have the attribute.
  template <class T>
  T attribute(std::string_view name, std::optional<T> otherwise = {}) const {
    const std::optional<CustomAttribute> found = find_attribute(name);
    if (const T* value = found ? std::get_if<T>(&*found) : nullptr) return *value;
    if (!found && otherwise) return *otherwise;
    throw std::invalid_argument("attribute '" + std::string(name) +
                                (found ? "' is not of the kind that the operator reads" : "' is missing"));
  }

 protected:
  ~CustomNode() = default;

  template <class T>
  static constexpr DType dtype_of() {
    static_assert(kDTypeOf<T>.has_value(), "an element type that C++ lacks is read and written as bytes");
    return *kDTypeOf<T>;
  }
};

// A node while it is computed. It is for the calling thread alone.
class CustomCall : public CustomNode {
 public:
  // Which of the operator's `slices` to compute.
  virtual int64_t slice() const = 0;
  // Whether the run is cancelled or past its deadline. Long work asks every millisecond or so, and returns.
  virtual bool is_stopped() = 0;

  virtual CustomType output_type(size_t index) const = 0;
  // Uninitialised, and overlapping nothing.
  virtual std::span<std::byte> output_bytes(size_t index, DType dtype) = 0;
  template <class T>
  std::span<T> output(size_t index) {
    const std::span<std::byte> bytes = output_bytes(index, dtype_of<T>());
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  // The rest is for an operator that has no shape rule. It makes each output before it writes it.
  virtual void make_output(size_t index, const CustomType& type) = 0;
  virtual std::vector<std::string_view> input_strings(size_t index) const = 0;
  // It copies the texts.
  virtual void make_string_output(size_t index, const std::vector<int64_t>& shape,
                                  std::span<const std::string_view> texts) = 0;

 protected:
  ~CustomCall() = default;
};

// Its functions are called from any thread, also at the same time. An exception from one is an error that
// names the node.
struct CustomOperator {
  static constexpr int kMostOperands = 1 << 16;
  // A node may omit those after the first `min`.
  struct Count {
    int min = 1;
    int max = 1;
  };

  std::string name;  // With its domain: "com.example.Cube".
  int since = 1;     // The oldest version of that domain that it implements.
  Count inputs;
  Count outputs;
  std::vector<std::string> attributes;  // Any other is an error,
  bool takes_any_attribute = false;     // unless this is set.

  // The shape rule: checks the inputs' types, and gives each output's. With one, the node is a step of the
  // device. Without one it runs between two stages, and its outputs' shapes may depend on data.
  std::function<std::vector<CustomType>(const CustomNode&)> infer;
  // The inputs whose data the shape rule reads.
  std::vector<size_t> shape_inputs;
  // With a shape rule: how many calls of `compute` share a node's work among the cores. By default one.
  std::function<int64_t(const CustomNode&)> slices;
  // Without a shape rule: the outputs that hold strings.
  std::vector<size_t> string_outputs;

  std::function<void(CustomCall&)> compute;
};

// What a library of operators exports, as `cuelight_operators`. The version stays first in all versions.
struct OperatorLibrary {
  uint32_t version = kCustomOperatorVersion;
  uint32_t operator_bytes = sizeof(CustomOperator);  // Tells standard libraries and their modes apart.
  void (*add)(std::vector<CustomOperator>&) = nullptr;
};

}  // namespace cuelight

// Once in a library, outside any namespace: CUELIGHT_OPERATORS(operators) { operators.push_back(...); }
// NOLINTBEGIN(bugprone-macro-parentheses): `list` is a parameter's name.
#define CUELIGHT_OPERATORS(list)                                                       \
  static void cuelight_add_operators(std::vector<::cuelight::CustomOperator>&);        \
  extern "C" __attribute__((visibility("default")))                                    \
  const ::cuelight::OperatorLibrary cuelight_operators{.add = cuelight_add_operators}; \
  static void cuelight_add_operators(std::vector<::cuelight::CustomOperator>& list)
// NOLINTEND(bugprone-macro-parentheses)
