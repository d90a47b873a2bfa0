#include "cuelight/runtime/tensor/tensor_list.h"

#include "cuelight/runtime/tensor/maps.h"
#include "cuelight/runtime/tensor/sequence.h"

// Traces store this layout. Each tensor is int64 words for its element type, its rank and its sizes, and
// then its bytes, with zeros up to a whole word.

namespace cuelight {
namespace {

constexpr size_t kWord = sizeof(int64_t);

size_t in_whole_words(size_t bytes) { return bytes + -bytes % kWord; }

// Moves `rest` past it.
Result<Tensor> take_listed(DType kind, std::span<const std::byte>& rest,
                           const std::shared_ptr<const void>& owner) {
  const auto malformed = [&] {
    return invalid("the {} is malformed; make it with {}", name_of(kind),
                   kind == DType::kMaps ? "pack_maps" : "pack_sequence");
  };
  const auto* words = reinterpret_cast<const int64_t*>(rest.data());
  if (rest.size() < 2 * kWord || static_cast<uint64_t>(words[1]) > rest.size() / kWord - 2)
    return malformed();
  const std::optional<DType> dtype = dtype_from_stored(words[0]);
  if (!dtype || !is_element_type(*dtype)) return malformed();
  TensorType type{*dtype, {words + 2, words + 2 + words[1]}};
  CUELIGHT_TRY(check_limits(type));
  const std::span<const std::byte> data = rest.subspan((2 + type.shape.size()) * kWord);
  Result<Tensor> tensor = Tensor::at_start_of(std::move(type), data, owner);
  if (!tensor || in_whole_words(tensor->bytes().size()) > data.size()) return malformed();
  rest = data.subspan(in_whole_words(tensor->bytes().size()));
  return tensor;
}

}  // namespace

Result<Tensor> pack_tensor_list(DType kind, std::span<const Tensor> tensors) {
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    bytes += (2 + tensor.shape().size()) * kWord + in_whole_words(tensor.bytes().size());
    if (bytes > kMaxTensorBytes) return invalid("a {} is past the limit of 1 TiB", name_of(kind));
  }
  CUELIGHT_ASSIGN(Tensor packed, Tensor::allocate({kind, {static_cast<int64_t>(bytes)}}));
  std::byte* next = packed.mutable_data();
  const auto append = [&](std::span<const std::byte> piece) {
    next = std::fill_n(std::ranges::copy(piece, next).out, -piece.size() % kWord, std::byte{0});
  };
  for (const Tensor& tensor : tensors) {
    Shape head = {static_cast<int64_t>(tensor.dtype()), tensor.type().rank()};
    head.insert(head.end(), tensor.shape().begin(), tensor.shape().end());
    append(std::as_bytes(std::span(head)));
    append(tensor.bytes());
  }
  return packed;
}

Status unpack_tensor_list(const Tensor& list, const std::function<Status(Tensor)>& take) {
  auto owner = std::make_shared<Tensor>(list);
  if (reinterpret_cast<uintptr_t>(list.data()) % kWord != 0) {
    CUELIGHT_ASSIGN(*owner, Tensor::copy_of(list.type(), list.bytes()));
  }
  for (std::span<const std::byte> rest = owner->bytes(); !rest.empty();) {
    CUELIGHT_ASSIGN(Tensor tensor, take_listed(list.dtype(), rest, owner->has_owner() ? owner : nullptr));
    CUELIGHT_TRY(take(std::move(tensor)));
  }
  return {};
}

Result<std::vector<Tensor>> tensors_in(const Tensor& value) {
  if (value.dtype() == DType::kNothing) return {};
  if (value.dtype() == DType::kSequence) return unpack_sequence(value);
  if (value.dtype() != DType::kMaps) return std::vector{value};
  CUELIGHT_ASSIGN(const Maps maps, unpack_maps(value));
  return std::vector{maps.keys, maps.values};
}

}  // namespace cuelight
