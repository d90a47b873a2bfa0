#include "cuelight/runtime/tensor/gather_elements.h"

#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {

Result<Tensor> gather_elements(const Tensor& tensor, Shape shape, std::span<const int64_t> indices) {
  if (tensor.dtype() == DType::kString) {
    std::vector<std::string_view> texts;
    texts.reserve(indices.size());
    for (const int64_t index : indices) texts.push_back(string_at(tensor, index));
    return string_tensor(std::move(shape), texts);
  }
  CUELIGHT_ASSIGN(Tensor gathered, Tensor::allocate({tensor.dtype(), std::move(shape)}));
  const size_t width = size_of(tensor.dtype());
  std::byte* next = gathered.mutable_data();
  for (const int64_t index : indices) next = std::copy_n(tensor.data() + index * width, width, next);
  return gathered;
}

}  // namespace cuelight
