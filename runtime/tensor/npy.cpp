#include "cuelight/runtime/tensor/npy.h"

#include <fmt/ranges.h>

#include <array>
#include <charconv>
#include <cstring>
#include <optional>

#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/parse_integer.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/input_file.h"
#include "cuelight/runtime/tensor/npy_strings.h"

namespace cuelight {
namespace {

constexpr size_t kLengthOffset = kNpyMagic.size() + 2;  // Past the major and minor version.
constexpr size_t kDataAlignment = 64;                   // What NumPy pads its headers to.
constexpr size_t kLongestHeader = size_t{1} << 20;      // NumPy itself reads no more than 10,000 bytes.

struct TypeCode {
  std::string_view code;
  DType dtype;
};
constexpr std::array<TypeCode, 12> kTypeCodes = {{{"f4", DType::kFloat32},
                                                  {"f8", DType::kFloat64},
                                                  {"f2", DType::kFloat16},
                                                  {"i1", DType::kInt8},
                                                  {"i2", DType::kInt16},
                                                  {"i4", DType::kInt32},
                                                  {"i8", DType::kInt64},
                                                  {"u1", DType::kUint8},
                                                  {"u2", DType::kUint16},
                                                  {"u4", DType::kUint32},
                                                  {"u8", DType::kUint64},
                                                  {"b1", DType::kBool}}};

struct Header {
  std::string_view descr;  // Byte order, kind and size: "<f4".
  bool fortran_order = false;
  Shape shape;
};

// Reads the Python literals that a header is made of.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool at_end() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.empty();
  }

  bool take(std::string_view token) {
    if (at_end() || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::optional<std::string_view> string() {
    if (at_end() || (rest_[0] != '\'' && rest_[0] != '"')) return std::nullopt;
    const size_t end = rest_.find(rest_[0], 1);
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::optional<bool> boolean() {
    if (take("True")) return true;
    if (take("False")) return false;
    return std::nullopt;
  }

  std::optional<Shape> tuple() {
    if (!take("(")) return std::nullopt;
    Shape sizes;
    while (!take(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
      if (error != std::errc()) return std::nullopt;
      rest_.remove_prefix(end - rest_.data());
      take("L");  // Python 2's long integers.
      if (!take(",") && !rest_.starts_with(')')) return std::nullopt;
    }
    return sizes;
  }

 private:
  std::string_view rest_;
};

Failure corrupt_header() { return invalid("the .npy header is corrupt"); }

Result<Header> parse_header(std::string_view text) {
  Scanner scanner(text);
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  if (!scanner.take("{")) return corrupt_header();
  for (int entry = 0; entry < 3; ++entry) {
    const std::optional<std::string_view> key = scanner.string();
    if (!scanner.take(":")) return corrupt_header();
    if (key == "descr") {
      if (scanner.take("[")) return unsupported("it holds a structured array; save each field on its own");
      descr = scanner.string();
    }
    if (key == "fortran_order") fortran_order = scanner.boolean();
    if (key == "shape") shape = scanner.tuple();
    scanner.take(",");
  }
  if (!descr || !fortran_order || !shape || !scanner.take("}") || !scanner.at_end()) return corrupt_header();
  return Header{*descr, *fortran_order, std::move(*shape)};
}

// What one element is stored as: a number, or for a string the units that it is padded to.
Result<TensorType> stored_element_of(std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const TypeCode& known : kTypeCodes) {
    if (known.code == code) return TensorType{known.dtype};
  }
  if (code.starts_with('S') || code.starts_with('U')) {
    if (const int64_t width = parse_integer<int64_t>(code.substr(1)).value_or(0); width > 0)
      return TensorType{code[0] == 'S' ? DType::kUint8 : DType::kUint32, {width}};
  }
  const auto refuse = [&](std::string_view what,
                          std::string_view advice = "save an array of real numbers, bools or strings") {
    return unsupported("it holds {} (dtype '{}'); {}", what, printable(descr), advice);
  };
  switch (code.empty() ? '\0' : code[0]) {
    case 'O':
      return refuse("Python objects",
                    "these are pickled, and are never read; for strings, save array.astype(str)");
    case 'c':
      return refuse("complex numbers");
    case 'V':
      return refuse("bytes of no NumPy type",
                    "for bfloat16, use a .pb file, as for the other types of ml_dtypes");
    default:
      return refuse("an unsupported type", "convert it with astype()");
  }
}

// Fortran order has the first axis fastest. The units of a padded string stay together.
Result<Tensor> to_row_major(const Tensor& stored, const Shape& shape, int64_t width) {
  CUELIGHT_ASSIGN(Tensor tensor, Tensor::allocate(stored.type()));
  Shape strides(shape.size(), width);
  for (size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];

  Shape position(shape.size());
  int64_t offset = 0;
  for (int64_t index = 0, count = element_count(shape); index < count; ++index) {
    std::memcpy(tensor.mutable_data() + index * width, stored.data() + offset, width);
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++position[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
  return tensor;
}

void swap_byte_order(Tensor& tensor) {
  const size_t width = size_of(tensor.dtype());
  std::byte* const end = tensor.mutable_data() + tensor.bytes().size();
  for (std::byte* element = tensor.mutable_data(); element != end; element += width)
    std::reverse(element, element + width);
}

// The header's text, as a view into `file`.
Result<std::string_view> find_header(std::string_view file) {
  if (!file.starts_with(kNpyMagic.substr(0, file.size())))
    return invalid("not a .npy file; write it with numpy.save");
  const Failure truncated = invalid("the file is truncated inside its header");
  if (file.size() < kLengthOffset) return truncated;
  const int version = static_cast<uint8_t>(file[kNpyMagic.size()]);
  if (version < 1 || version > 3)
    return unsupported("the .npy format has version {}, and 1 to 3 are supported", version);

  uint32_t length = 0;
  const size_t start = kLengthOffset + (version == 1 ? 2 : 4);
  if (file.size() < start) return truncated;
  std::memcpy(&length, file.data() + kLengthOffset, start - kLengthOffset);
  if (file.size() - start < length) return truncated;
  if (length > kLongestHeader) return invalid("the .npy header has {} bytes, and the limit is 1 MiB", length);
  return file.substr(start, length);
}

std::string npy_header(std::string_view descr, const Shape& shape) {
  const std::string sizes = fmt::format("{}{}", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", descr, sizes);
  // Version 1 has 16 bits for the length, far more than kMaxRank sizes need.
  const size_t unpadded = kLengthOffset + 2 + text.size() + 1;
  text.append(kDataAlignment - unpadded % kDataAlignment, ' ').push_back('\n');
  std::string header(kNpyMagic);
  header += {1, 0, static_cast<char>(text.size() & 0xff), static_cast<char>(text.size() >> 8)};
  return header + text;
}

}  // namespace

Result<Tensor> parse_npy(std::span<const std::byte> file) {
  CUELIGHT_ASSIGN(const std::string_view text, find_header(as_text(file)));
  CUELIGHT_ASSIGN(const Header header, parse_header(text));
  CUELIGHT_ASSIGN(const TensorType element, stored_element_of(header.descr));
  const bool has_strings = element.rank() > 0;
  TensorType type{element.dtype, header.shape};
  if (has_strings) type.shape.push_back(element.shape[0]);
  CUELIGHT_TRY(check_limits(type));

  const std::span<const std::byte> data = file.subspan(text.data() + text.size() - as_text(file).data());
  if (data.size() != type.byte_size()) {
    return invalid("the file {}: {} takes {} bytes, but {} follow the header",
                   data.size() < type.byte_size() ? "is truncated" : "holds more than one array",
                   to_string(TensorType{has_strings ? DType::kString : type.dtype, header.shape}),
                   type.byte_size(), data.size());
  }
  CUELIGHT_ASSIGN(Tensor tensor, tensor_from_bytes(type, data));
  if (header.descr.starts_with('>')) swap_byte_order(tensor);
  if (header.fortran_order) {
    CUELIGHT_ASSIGN(tensor, to_row_major(tensor, header.shape, static_cast<int64_t>(element.byte_size())));
  }
  return has_strings ? from_padded_strings(tensor) : tensor;
}

Result<NpyFile> encode_npy(const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) {
    CUELIGHT_ASSIGN(const Tensor padded, to_padded_strings(tensor));
    return NpyFile{npy_header(fmt::format("<U{}", padded.shape().back()), tensor.shape()), padded};
  }
  const auto known = std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::dtype);
  if (known == kTypeCodes.end())
    return unsupported("the .npy format has no {}; use .pb", name_of(tensor.dtype()));
  const char order = size_of(tensor.dtype()) == 1 ? '|' : '<';
  return NpyFile{npy_header(order + std::string(known->code), tensor.shape()), tensor};
}

bool npy_can_hold(const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) return padded_width(tensor).has_value();
  return std::ranges::count(kTypeCodes, tensor.dtype(), &TypeCode::dtype) > 0;
}

}  // namespace cuelight
