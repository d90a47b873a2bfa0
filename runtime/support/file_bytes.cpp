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

}  // namespace cuelight
