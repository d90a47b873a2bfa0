#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "cuelight/runtime/support/descriptor.h"

namespace cuelight {

// A JSON file that grows under a temporary name, and then takes its place whole. Errors do not name it.
class ProfileFile {
 public:
  ProfileFile() = default;
  ProfileFile(const ProfileFile&) = delete;
  ProfileFile& operator=(const ProfileFile&) = delete;
  // Unless it was finished, nothing is left of it.
  ~ProfileFile();

  // A file that is at `path` must be empty, or begin with `known_start` as our profiles do.
  Status begin(const std::filesystem::path& path, std::string_view known_start);
  Status append(std::string_view text);
  Status finish();

 private:
  Status check_target() const;

  std::filesystem::path target_;
  std::string known_start_;
  std::filesystem::path temporary_;  // Empty unless it exists.
  std::optional<Descriptor> file_;
  uint64_t size_ = 0;
};

}  // namespace cuelight
