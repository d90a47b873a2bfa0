#include "cuelight/runtime/tensor/tensor_file.h"

#include <array>

#include "cuelight/runtime/onnx/tensor_proto.h"
#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/tensor/input_file.h"
#include "cuelight/runtime/tensor/npy.h"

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

// Both formats end with the tensor's bytes. Only a .pb file takes a type that is stored packed.
Result<std::string> header_for(const std::filesystem::path& path, const NamedTensor& tensor) {
  CUELIGHT_TRY(check_limits(tensor.tensor.type()));
  if (has_extension(path, ".npy")) return npy_header(tensor.tensor.type());
  if (has_extension(path, ".pb")) return tensor_proto_header(tensor);
  return invalid("the name must end in .npy or .pb");
}

Status write_by(decltype(&write_file) write, const std::filesystem::path& path, const NamedTensor& tensor) {
  if (!is_element_type(tensor.tensor.dtype())) {
    const Result<std::string> bytes =
        has_extension(path, ".pb") ? value_proto_bytes(tensor)
                                   : invalid("only a .pb file can hold a sequence or an empty optional");
    if (!bytes) return file_failure("write", path, bytes.error());
    return write(path, std::array{std::as_bytes(std::span(*bytes))});
  }
  CUELIGHT_ASSIGN(const std::string header, naming_file("write", path, header_for(path, tensor)));
  CUELIGHT_ASSIGN(const Tensor stored, stored_form(tensor.tensor));
  return write(path, std::array{std::as_bytes(std::span(header)), stored.bytes()});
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

Status check_tensor_destination(const std::filesystem::path& path) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return {};
  CUELIGHT_ASSIGN(const Tensor start, read_file(path, kNpyMagic.size()));
  if (kNpyMagic.starts_with(as_text(start.bytes()))) return {};
  // Protobuf has no magic, and a TensorFlow model ends in .pb too.
  if (has_extension(path, ".pb") &&
      (read_tensor(path) || read_value(path, true, false) || read_value(path, false, true)))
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
