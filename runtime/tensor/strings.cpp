#include "cuelight/runtime/tensor/strings.h"

#include <cstring>

#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

// Bytes from a file or a link need not be aligned.
uint64_t end_of_text(const Tensor& strings, int64_t index) {
  uint64_t end = 0;
  if (index >= 0) std::memcpy(&end, strings.data() + index * sizeof end, sizeof end);
  return end;
}

template <class Text>
Result<Tensor> join_texts(Shape shape, std::span<const Text> texts) {
  TensorType type{DType::kString, std::move(shape)};
  CUELIGHT_TRY(check_limits(type));
  if (type.size() != std::ssize(texts))
    return invalid("{} has {} elements, but {} were given", to_string(type), type.size(), texts.size());
  size_t size = type.byte_size();
  for (const Text& text : texts) {
    if ((size += text.size()) > kMaxTensorBytes)
      return invalid("{} is past the limit of 1 TiB for one tensor", to_string(type));
  }
  CUELIGHT_ASSIGN(Tensor strings, Tensor::allocate(std::move(type), size));
  auto* ends = reinterpret_cast<uint64_t*>(strings.mutable_data());
  char* const all = reinterpret_cast<char*>(ends + texts.size());
  uint64_t end = 0;
  uint64_t next_check = kBytesPerStopCheck;
  for (const Text& text : texts) {
    std::ranges::copy(text, all + end);
    *ends++ = end += text.size();
    if (end < next_check) continue;
    CUELIGHT_TRY(check_stop());
    next_check = end + kBytesPerStopCheck;
  }
  return strings;
}

}  // namespace

Result<Tensor> string_tensor(Shape shape, std::span<const std::string_view> texts) {
  return join_texts(std::move(shape), texts);
}

Result<Tensor> string_tensor(Shape shape, std::span<const std::string> texts) {
  return join_texts(std::move(shape), texts);
}

std::string_view string_at(const Tensor& strings, int64_t index) {
  const uint64_t start = end_of_text(strings, index - 1);
  return {reinterpret_cast<const char*>(strings.data()) + strings.type().byte_size() + start,
          end_of_text(strings, index) - start};
}

std::vector<std::string_view> strings_of(const Tensor& strings) {
  std::vector<std::string_view> texts(strings.size());
  for (int64_t index = 0; index < std::ssize(texts); ++index) texts[index] = string_at(strings, index);
  return texts;
}

size_t text_bytes(const Tensor& strings) {
  return strings.data() ? end_of_text(strings, strings.size() - 1) : 0;
}

Status check_strings(const Tensor& strings, size_t most_text_bytes) {
  const int64_t count = strings.size();
  bool is_sound = text_bytes(strings) <= most_text_bytes;
  for (int64_t index = 1; index < count && is_sound; ++index)
    is_sound = end_of_text(strings, index - 1) <= end_of_text(strings, index);
  if (is_sound) return {};
  return invalid(
      "{} is malformed: its texts do not lie in order within its bytes; make it with string_tensor",
      to_string(strings.type()));
}

}  // namespace cuelight
