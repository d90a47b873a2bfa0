#include "cuelight/runtime/tensor/npy_strings.h"

#include <array>

#include "cuelight/runtime/support/utf8.h"
#include "cuelight/runtime/support/work_limits.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

constexpr uint32_t kEscapedByteBase = 0xdc00;

uint32_t take_point_or_byte(std::string_view& text) {
  if (is_well_formed_utf8(text.substr(0, utf8_width(text[0])))) return take_code_point(text);
  const auto byte = static_cast<uint8_t>(text[0]);
  text.remove_prefix(1);
  return kEscapedByteBase + byte;
}

template <class Unit>
std::span<const Unit> without_padding(const Tensor& padded, int64_t index) {
  const int64_t width = padded.shape().back();
  std::span<const Unit> units = padded.values<Unit>().subspan(index * width, width);
  while (!units.empty() && units.back() == 0) units = units.first(units.size() - 1);
  return units;
}

Result<std::string> text_of_points(std::span<const uint32_t> points, int64_t index) {
  std::string text;
  for (const uint32_t point : points) {
    if (point >= kEscapedByteBase + 0x80 && point <= kEscapedByteBase + 0xff) {
      text += static_cast<char>(point - kEscapedByteBase);
      continue;
    }
    if (point > 0x10ffff || (point >= 0xd800 && point < 0xe000))
      return invalid("string {} holds U+{:04X}, which is no character", index, point);
    std::array<char, 4> bytes{};
    text.append(bytes.data(), write_code_point(point, bytes.data()));
  }
  return text;
}

}  // namespace

Result<Tensor> from_padded_strings(const Tensor& padded) {
  Shape shape(padded.shape().begin(), padded.shape().end() - 1);
  std::vector<std::string> texts(element_count(shape));
  for (int64_t index = 0; index < std::ssize(texts); ++index) {
    if (padded.dtype() == DType::kUint8) {
      const std::span<const char> bytes = without_padding<char>(padded, index);
      texts[index].assign(bytes.begin(), bytes.end());
    } else {
      CUELIGHT_ASSIGN(texts[index], text_of_points(without_padding<uint32_t>(padded, index), index));
    }
  }
  return string_tensor(std::move(shape), texts);
}

Result<int64_t> padded_width(const Tensor& strings) {
  // One long text among many short ones would fill a disk.
  constexpr size_t kAlwaysPaddedBytes = size_t{64} << 20;
  constexpr size_t kMostGrowth = 64;
  const int64_t count = strings.size();
  int64_t width = 1;
  for (int64_t index = 0; index < count; ++index) {
    std::string_view text = string_at(strings, index);
    if (text.ends_with('\0'))
      return unsupported("the .npy format has no strings that end in a zero byte; use .pb");
    int64_t points = 0;
    for (; !text.empty(); ++points) take_point_or_byte(text);
    width = std::max(width, points);
  }
  const size_t most_bytes = std::max(kAlwaysPaddedBytes, kMostGrowth * strings.bytes().size());
  if (count > 0 && width * sizeof(uint32_t) > most_bytes / count)
    return unsupported("the .npy format would pad each of {} strings to {} characters; use .pb", count,
                       width);
  return width;
}

Result<Tensor> to_padded_strings(const Tensor& strings) {
  CUELIGHT_ASSIGN(const int64_t width, padded_width(strings));
  const int64_t count = strings.size();
  CUELIGHT_ASSIGN(Tensor padded, Tensor::allocate({DType::kUint32, {count, width}}));
  CUELIGHT_TRY(fill_with_zeros({padded.mutable_data(), padded.bytes().size()}));
  for (int64_t index = 0; index < count; ++index) {
    uint32_t* next = &padded.mutable_values<uint32_t>()[index * width];
    for (std::string_view text = string_at(strings, index); !text.empty();)
      *next++ = take_point_or_byte(text);
  }
  return padded;
}

}  // namespace cuelight
