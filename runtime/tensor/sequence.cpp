#include "cuelight/runtime/tensor/sequence.h"

#include "cuelight/runtime/tensor/tensor_list.h"

namespace cuelight {

Status check_new_element(std::span<const Tensor> elements, const Tensor& element) {
  const DType dtype = element.dtype();
  if (elements.size() >= kMaxSequenceLength)
    return invalid("a sequence is past the limit of {} tensors", kMaxSequenceLength);
  if (!dtype_from_onnx(static_cast<int>(rounded(dtype)))) return invalid("a sequence holds only tensors");
  if (!elements.empty() && elements[0].dtype() != dtype)
    return invalid("a sequence of {} cannot hold a tensor of {}", name_of(elements[0].dtype()),
                   name_of(dtype));
  return check_limits(element.type());
}

Result<Tensor> pack_sequence(std::span<const Tensor> elements) {
  for (const Tensor& element : elements)
    CUELIGHT_TRY(check_new_element({elements.data(), &element}, element));
  return pack_tensor_list(DType::kSequence, elements);
}

Result<std::vector<Tensor>> unpack_sequence(const Tensor& sequence) {
  if (sequence.dtype() != DType::kSequence) return invalid("{} is no sequence", to_string(sequence.type()));
  std::vector<Tensor> elements;
  CUELIGHT_TRY(unpack_tensor_list(sequence, [&](Tensor element) -> Status {
    CUELIGHT_TRY(check_new_element(elements, element));
    elements.push_back(std::move(element));
    return {};
  }));
  return elements;
}

}  // namespace cuelight
