#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "cuelight/messages/result.h"

namespace cuelight::cli {

// The files that a command reads or writes, so that none of its outputs takes the place of another.
class FilesInUse {
 public:
  // An empty path stands for none, here and below.
  void add(const std::filesystem::path& path);
  // Refuses one of these files, by any path or link, also if it is yet to be made.
  Status expect_unused(std::string_view option, const std::filesystem::path& path) const;

  const std::vector<std::filesystem::path>& paths() const { return paths_; }

 private:
  std::vector<std::filesystem::path> paths_;
};

}  // namespace cuelight::cli
