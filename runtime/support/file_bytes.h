#pragma once

#include <bit>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

#include "cuelight/messages/result.h"

// What the readers of models and tensors share.
namespace cuelight {

static_assert(std::endian::native == std::endian::little, "files' bytes are used as they are");

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// "cannot <action> '<path>': <message>"
Failure file_failure(std::string_view action, const std::filesystem::path& path, const Error& error);
// The same result, with that for its error.
template <class T>
Result<T> naming_file(std::string_view action, const std::filesystem::path& path, Result<T> result) {
  if (!result) return file_failure(action, path, result.error());
  return result;
}
// Refuses what a failed download leaves in a file's place: nothing, or a Git LFS pointer.
Status expect_content(std::span<const std::byte> file);

}  // namespace cuelight
