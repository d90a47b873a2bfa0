#include "cuelight/runtime/custom/node_view.h"

#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

constexpr size_t kLongestUsersMessage = 2000;

std::string dtype_text(DType dtype) {
  const int number = static_cast<int>(dtype);
  return dtype_from_stored(number) ? std::string(name_of(dtype)) : fmt::format("type number {}", number);
}

void expect_operand_dtype(std::string_view role, size_t index, const TensorType& type, DType dtype) {
  if (type.dtype == dtype) return;
  throw CustomCallError(invalid("{} {} is {}, but the operator takes it for {}", role, index, to_string(type),
                                dtype_text(dtype)));
}

}  // namespace

Status call_users_code(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const CustomCallError& error) {
    return failure(error.kind, "{}", error.what());
  } catch (const std::bad_alloc&) {
    return unavailable("out of memory");
  } catch (const std::exception& error) {
    return invalid("{}", printable(error.what(), kLongestUsersMessage));
  } catch (...) {
    return invalid("it threw something that is no std::exception");
  }
}

Result<TensorType> checked_output_type(size_t index, const CustomType& type) {
  if (!dtype_from_onnx(static_cast<int>(type.dtype)) || type.dtype == DType::kString)
    return invalid("output {} cannot be of {}, which is no type of numbers", index, dtype_text(type.dtype));
  TensorType checked{type.dtype, type.shape};
  if (const Status fits = check_limits(checked); !fits)
    return within(fmt::format("output {}", index), fits.error());
  return checked;
}

const TensorType& CustomNodeView::checked_input(size_t index) const {
  if (!has_input(index))
    throw CustomCallError(invalid("the operator reads input {}, which is not there", index));
  return facts_.input(index);
}

size_t CustomNodeView::checked_output(size_t index) const {
  if (has_output(index)) return index;
  throw CustomCallError(invalid("the operator writes output {}, which is not there", index));
}

CustomType CustomNodeView::input_type(size_t index) const {
  const TensorType& type = checked_input(index);
  return {type.dtype, type.shape};
}

std::span<const std::byte> CustomNodeView::input_bytes(size_t index, DType dtype) const {
  const TensorType& type = checked_input(index);
  expect_operand_dtype("input", index, type, dtype);
  if (dtype == DType::kString)
    throw CustomCallError(invalid("input {} holds strings, which only input_strings() reads", index));
  return {input_data(index), type.byte_size()};
}

std::vector<std::string_view> CustomNodeView::input_strings(size_t index) const {
  expect_operand_dtype("input", index, checked_input(index), DType::kString);
  return strings_of(*facts_.constant(index));
}

std::vector<std::string_view> CustomNodeView::attribute_names() const {
  std::vector<std::string_view> names(facts_.attributes().all.size());
  std::ranges::transform(facts_.attributes().all, names.begin(), &Attribute::name);
  return names;
}

std::optional<CustomAttribute> CustomNodeView::find_attribute(std::string_view name) const {
  const std::vector<Attribute>& all = facts_.attributes().all;
  const auto found = std::ranges::find(all, name, &Attribute::name);
  if (found == all.end()) return std::nullopt;
  const auto view_of = [name]<class T>(const T& value) -> CustomAttribute {
    if constexpr (std::is_same_v<T, Tensor>) {
      if (value.dtype() == DType::kString)
        throw CustomCallError(unsupported("attribute '{}' is a tensor of strings", printable(name)));
      return CustomTensorAttribute{{value.dtype(), value.shape()}, value.bytes()};
    } else if constexpr (std::is_same_v<T, std::string>) {
      return std::string_view(value);
    } else if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else {
      return std::span<const typename T::value_type>(value);
    }
  };
  return std::visit(view_of, found->value);
}

CustomType CustomNodeView::output_type(size_t index) const {
  const Output found = output_at(checked_output(index));
  return {found.type.dtype, found.type.shape};
}

std::span<std::byte> CustomNodeView::output_bytes(size_t index, DType dtype) {
  const Output found = output_at(checked_output(index));
  expect_operand_dtype("output", index, found.type, dtype);
  if (dtype == DType::kString)
    throw CustomCallError(invalid("output {} holds strings, which only make_string_output() writes", index));
  return {found.data, found.type.byte_size()};
}

void CustomNodeView::make_output(size_t index, const CustomType& type) {
  keep_output(checked_output(index), [&]() -> Result<Tensor> {
    CUELIGHT_ASSIGN(TensorType checked, checked_output_type(index, type));
    return Tensor::allocate(std::move(checked));
  });
}

void CustomNodeView::make_string_output(size_t index, const std::vector<int64_t>& shape,
                                        std::span<const std::string_view> texts) {
  keep_output(checked_output(index), [&]() -> Result<Tensor> {
    CUELIGHT_TRY(check_limits({DType::kString, shape}));
    if (element_count(shape) == std::ssize(texts)) return string_tensor(shape, texts);
    return invalid("output {} has the shape {}, but {} strings", index, to_string(shape), texts.size());
  });
}

const std::byte* CustomNodeView::input_data(size_t index) const {
  // Another input's data may be known too, but only for some models.
  if (std::ranges::count(rule_of(facts_.node()).shape_inputs, index) && facts_.constant(index))
    return facts_.constant(index)->data();
  throw CustomCallError(invalid(
      "the operator reads the data of input {} before a run, so it must be in `shape_inputs`", index));
}

CustomNodeView::Output CustomNodeView::output_at(size_t index) const {
  throw CustomCallError(invalid("the operator uses output {} before make_output()", index));
}

void CustomNodeView::keep_output(size_t index, const std::function<Result<Tensor>()>& /*make*/) {
  throw CustomCallError(invalid("the operator makes output {}, which its shape rule has given", index));
}

}  // namespace cuelight
