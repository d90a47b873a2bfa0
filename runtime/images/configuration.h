#pragma once

// Reads aipp.cfg.

#include <filesystem>
#include <optional>

#include "cuelight/runtime/images/keys.h"

namespace cuelight {

// One `aipp_op { }`.
struct ImageBlock {
  int line = 0;
  bool is_dynamic = false;
  std::optional<int64_t> input_rank;
  std::optional<std::string> input_name;
  int64_t max_src_image_size = 0;
  ImageSettings settings;
};

// At least one. Errors name the file and the line.
Result<std::vector<ImageBlock>> read_image_blocks(const std::filesystem::path& path);

// `base`, with the keys that `text` sets, bare or in one block.
Result<ImageSettings> read_image_settings(std::string_view text, const ImageSettings& base);

}  // namespace cuelight
