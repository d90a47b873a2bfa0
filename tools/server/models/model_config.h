#pragma once

#include <filesystem>
#include <map>

#include "cuelight/messages/result.h"
#include "inference.pb.h"

namespace cuelight::server {

// The text of a config.pbtxt. It refuses each setting that would change answers and is not honoured.
Result<inference::ModelConfig> parse_config(std::string_view text);
// Of a folder of Triton's layout, which need have no such file.
Result<inference::ModelConfig> read_config(const std::filesystem::path& model_folder,
                                           const std::string& name);
// The files of the versions to serve.
Result<std::map<int64_t, std::filesystem::path>> choose_versions(const std::filesystem::path& model_folder,
                                                                 const inference::ModelConfig& config);

}  // namespace cuelight::server
