#include "cuelight/runtime/tensor/tensor_file.h"

#include <array>

#include "cuelight/runtime/onnx/tensor_proto.h"
#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/tensor/input_file.h"
#include "cuelight/runtime/tensor/npy.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

bool has_extension(const std::filesystem::path& path, std::string_view lower_case) {
  const std::string extension = path.extension();
  return std::equal(extension.begin(), extension.end(), lower_case.begin(), lower_case.end(),
                    [](char a, char b) { return (a >= 'A' && a <= 'Z' ? a - 'A' + 'a' : a) == b; });
}

Result<NamedTensor> parse(std::span<const std::byte> file, const std::filesystem::path& path) {
  CUELIGHT_TRY(expect_content(file));
  if (as_text(file).starts_with("PK\x03\x04")) {
    return unsupported("it is a zip archive, such as an .npz file; write each array with numpy.save");
  }
  if (as_text(file).starts_with(kNpyMagic) || has_extension(path, ".npy")) {
    CUELIGHT_ASSIGN(Tensor tensor, parse_npy(file));
    return NamedTensor{"", std::move(tensor)};
  }
  if (has_extension(path, ".pb")) return parse_tensor_proto(file, path);
  return invalid("a tensor must be a NumPy .npy file or an ONNX TensorProto .pb file");
}

Status write_by(decltype(&write_file) write, const std::filesystem::path& path, const NamedTensor& named) {
  const Tensor& tensor = named.tensor;
  const auto in_file = [&](auto result) { return naming_file("write", path, std::move(result)); };
  const auto write_parts = [&](const std::string& header, const Tensor& data) {
    return write(path, std::array{std::as_bytes(std::span(header)), data.bytes()});
  };
  CUELIGHT_TRY(in_file(check_limits(tensor.type())));
  if (tensor.dtype() == DType::kString) CUELIGHT_TRY(in_file(check_strings(tensor)));
  if (!has_extension(path, ".pb")) {
    if (!is_element_type(tensor.dtype()))
      return in_file(Status(invalid("only a .pb file can hold a sequence, a map or an empty optional")));
    if (!has_extension(path, ".npy")) return in_file(Status(invalid("the name must end in .npy or .pb")));
    CUELIGHT_ASSIGN(const NpyFile file, in_file(encode_npy(tensor)));
    return write_parts(file.header, file.data);
  }
  if (!is_element_type(tensor.dtype()) || tensor.dtype() == DType::kString) {
    CUELIGHT_ASSIGN(const std::string bytes, in_file(value_proto_bytes(named)));
    return write_parts(bytes, Tensor());
  }
  CUELIGHT_ASSIGN(const std::string header, in_file(tensor_proto_header(named)));
  CUELIGHT_ASSIGN(const Tensor stored, stored_form(tensor));
  return write_parts(header, stored);
}

}  // namespace

Result<NamedTensor> read_tensor(const std::filesystem::path& path) { return read_value(path, false, false); }

Result<NamedTensor> read_value(const std::filesystem::path& path, bool is_sequence, bool is_optional) {
  CUELIGHT_ASSIGN(const Tensor file, read_file(path));
  Result<NamedTensor> tensor = (is_sequence || is_optional) && has_extension(path, ".pb")
                                   ? parse_value_proto(file.bytes(), path, is_optional)
                                   : parse(file.bytes(), path);
  if (!tensor) return file_failure("read", path, tensor.error());
  return tensor;
}

Result<NamedTensor> read_map(const std::filesystem::path& path) {
  CUELIGHT_ASSIGN(const Tensor file, read_file(path));
  return naming_file("read", path, parse_map_proto(file.bytes(), path));
}

Status check_tensor_destination(const std::filesystem::path& path) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return {};
  CUELIGHT_ASSIGN(const Tensor start, read_file(path, kNpyMagic.size()));
  if (kNpyMagic.starts_with(as_text(start.bytes()))) return {};
  // Protobuf has no magic, and a TensorFlow model ends in .pb too.
  if (has_extension(path, ".pb") &&
      (read_tensor(path) || read_value(path, true, false) || read_value(path, false, true) || read_map(path)))
    return {};
  return invalid("a tensor would replace '{}', which is not a tensor file; move it, or write elsewhere",
                 path.string());
}

Status write_tensor(const std::filesystem::path& path, const NamedTensor& tensor) {
  CUELIGHT_TRY(check_tensor_destination(path));
  return write_by(write_file, path, tensor);
}

Status create_tensor_file(const std::filesystem::path& path, const NamedTensor& tensor) {
  return write_by(create_file, path, tensor);
}

}  // namespace cuelight
