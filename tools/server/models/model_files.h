#pragma once

#include <filesystem>
#include <map>

#include "cuelight/messages/result.h"

namespace cuelight::server {

// Where one model is: a file of its own, or a folder of Triton's layout.
struct ModelFiles {
  std::filesystem::path path;
  bool is_folder = false;
  std::string stamp;  // Changes when any of its files does.
  Status status;      // An error if its name is ambiguous.
};

// By name. `root` is one model, or a folder of them.
Result<std::map<std::string, ModelFiles>> find_models(const std::filesystem::path& root);
// The folders in it whose names are numbers.
std::map<int64_t, std::filesystem::path> find_versions(const std::filesystem::path& model_folder);

constexpr std::string_view kConfigFile = "config.pbtxt";

}  // namespace cuelight::server
