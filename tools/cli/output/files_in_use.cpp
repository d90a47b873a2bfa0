#include "output/files_in_use.h"

namespace cuelight::cli {
namespace {

bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second) {
  std::error_code absent;
  if (std::filesystem::equivalent(first, second, absent)) return true;
  const auto resolved = [&](const std::filesystem::path& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, absent), absent);
  };
  const std::filesystem::path place = resolved(first);
  return !place.empty() && place == resolved(second);
}

}  // namespace

void FilesInUse::add(const std::filesystem::path& path) {
  if (!path.empty()) paths_.push_back(path);
}

Status FilesInUse::expect_unused(std::string_view option, const std::filesystem::path& path) const {
  for (const std::filesystem::path& used : paths_) {
    if (!path.empty() && is_same_file(path, used))
      return invalid("{} would replace '{}', which this command also uses; name another file or folder",
                     option, used.string());
  }
  return {};
}

}  // namespace cuelight::cli
