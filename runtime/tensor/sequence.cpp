#include "cuelight/runtime/tensor/sequence.h"

// Traces store this layout. Each element is int64 words for its element type, its rank and its sizes, and
// then its bytes, with zeros up to a whole word.

namespace cuelight {
namespace {

constexpr size_t kWord = sizeof(int64_t);

size_t in_whole_words(size_t bytes) { return bytes + -bytes % kWord; }

// Moves `rest` past it.
Result<Tensor> take_element(std::span<const std::byte>& rest, const std::shared_ptr<const void>& owner) {
  const auto malformed = [] { return invalid("the sequence is malformed; make it with pack_sequence"); };
  const auto* words = reinterpret_cast<const int64_t*>(rest.data());
  if (rest.size() < 2 * kWord || static_cast<uint64_t>(words[1]) > rest.size() / kWord - 2)
    return malformed();
  const std::optional<DType> dtype = dtype_from_stored(words[0]);
  if (!dtype || !is_element_type(*dtype)) return malformed();
  TensorType type{*dtype, {words + 2, words + 2 + words[1]}};
  CUELIGHT_TRY(check_limits(type));
  const std::span<const std::byte> data = rest.subspan((2 + type.shape.size()) * kWord);
  if (in_whole_words(type.byte_size()) > data.size()) return malformed();
  rest = data.subspan(in_whole_words(type.byte_size()));
  return Tensor(std::move(type), data.data(), owner);
}

}  // namespace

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
  size_t bytes = 0;
  for (const Tensor& element : elements) {
    CUELIGHT_TRY(check_new_element({elements.data(), &element}, element));
    bytes += (2 + element.shape().size()) * kWord + in_whole_words(element.bytes().size());
    if (bytes > kMaxTensorBytes) return invalid("a sequence is past the limit of 1 TiB");
  }
  CUELIGHT_ASSIGN(Tensor packed, Tensor::allocate({DType::kSequence, {static_cast<int64_t>(bytes)}}));
  std::byte* next = packed.mutable_data();
  const auto append = [&](std::span<const std::byte> piece) {
    next = std::fill_n(std::ranges::copy(piece, next).out, -piece.size() % kWord, std::byte{0});
  };
  for (const Tensor& element : elements) {
    Shape head = {static_cast<int64_t>(element.dtype()), element.type().rank()};
    head.insert(head.end(), element.shape().begin(), element.shape().end());
    append(std::as_bytes(std::span(head)));
    append(element.bytes());
  }
  return packed;
}

Result<std::vector<Tensor>> unpack_sequence(const Tensor& sequence) {
  if (sequence.dtype() != DType::kSequence) return invalid("{} is no sequence", to_string(sequence.type()));
  auto owner = std::make_shared<Tensor>(sequence);
  if (reinterpret_cast<uintptr_t>(sequence.data()) % kWord != 0) {
    CUELIGHT_ASSIGN(*owner, Tensor::copy_of(sequence.type(), sequence.bytes()));
  }
  std::vector<Tensor> elements;
  for (std::span<const std::byte> rest = owner->bytes(); !rest.empty();) {
    CUELIGHT_ASSIGN(Tensor element, take_element(rest, owner->has_owner() ? owner : nullptr));
    CUELIGHT_TRY(check_new_element(elements, element));
    elements.push_back(std::move(element));
  }
  return elements;
}

}  // namespace cuelight
