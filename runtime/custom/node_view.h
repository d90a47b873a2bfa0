#pragma once

#include "cuelight/runtime/custom/operator.h"
#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// What `work` throws becomes its error.
Status call_users_code(const std::function<void()>& work);

// Refuses a type that a custom operator gives, unless a tensor of numbers can have it.
Result<TensorType> checked_output_type(size_t index, const CustomType& type);

// A node as a custom operator's functions see it. By itself it serves a shape rule; `compute` gets one of its
// subclasses, which have all inputs' data.
class CustomNodeView : public CustomCall {
 public:
  // Null stands for an omitted input. The arguments outlive it.
  CustomNodeView(const Node& node, std::span<const Fact* const> inputs) : facts_(node, inputs) {}
  virtual ~CustomNodeView() = default;

  std::string_view name() const override { return facts_.node().name; }
  int opset() const override { return facts_.opset(); }
  size_t input_count() const override { return facts_.input_count(); }
  size_t output_count() const override { return facts_.node().outputs.size(); }
  bool has_input(size_t index) const override { return facts_.has_input(index); }
  bool has_output(size_t index) const override { return facts_.has_output(index); }
  CustomType input_type(size_t index) const override;
  std::span<const std::byte> input_bytes(size_t index, DType dtype) const override;
  std::vector<std::string_view> input_strings(size_t index) const override;
  std::vector<std::string_view> attribute_names() const override;
  std::optional<CustomAttribute> find_attribute(std::string_view name) const override;

  int64_t slice() const override { return 0; }
  bool is_stopped() override { return false; }
  CustomType output_type(size_t index) const override;
  std::span<std::byte> output_bytes(size_t index, DType dtype) override;
  void make_output(size_t index, const CustomType& type) override;
  void make_string_output(size_t index, const std::vector<int64_t>& shape,
                          std::span<const std::string_view> texts) override;

 protected:
  struct Output {
    const TensorType& type;
    std::byte* data;
  };

  // Each is called only for an operand that the node has.
  virtual const std::byte* input_data(size_t index) const;
  virtual Output output_at(size_t index) const;
  virtual void keep_output(size_t index, const std::function<Result<Tensor>()>& make);

  NodeFacts facts_;

 private:
  const TensorType& checked_input(size_t index) const;
  size_t checked_output(size_t index) const;
};

// Carries an error through the user's code, and keeps its kind.
class CustomCallError final : public std::runtime_error {
 public:
  explicit CustomCallError(const Failure& failed)
      : std::runtime_error(failed.value().message), kind(failed.value().kind) {}
  ErrorKind kind;
};

}  // namespace cuelight
