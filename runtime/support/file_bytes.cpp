#include "cuelight/runtime/support/file_bytes.h"

#include <climits>

#include "cuelight/runtime/support/printable.h"

namespace cuelight {

Failure file_failure(std::string_view action, const std::filesystem::path& path, const Error& error) {
  return within(fmt::format("cannot {} '{}'", action, printable(path.native(), PATH_MAX)), error);
}

Status expect_content(std::span<const std::byte> file) {
  if (file.empty()) return invalid("the file is empty");
  if (as_text(file).starts_with("version https://git-lfs.github.com/spec/")) {
    return invalid("the file is a Git LFS pointer; fetch its content with 'git lfs pull'");
  }
  return {};
}

Result<Tensor> tensor_from_bytes(TensorType type, std::span<const std::byte> bytes) {
  CUELIGHT_ASSIGN(Tensor tensor, Tensor::copy_of(std::move(type), bytes));
  if (tensor.dtype() == DType::kBool) {
    for (uint8_t& value : tensor.mutable_values<uint8_t>()) value = value != 0;
  }
  return tensor;
}

}  // namespace cuelight
