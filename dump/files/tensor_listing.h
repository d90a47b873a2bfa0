#pragma once

#include "cuelight/dump/files/index.h"

namespace cuelight {

struct TensorListing {
  bool is_dump = false;  // Else its names are files' paths, in which characters may have been replaced.
  std::vector<ListedTensor> tensors;  // By run and in the model's order; for a plain folder, by name.
};

// Of a <time> folder, a dump_path that holds just one, or a plain folder of <tensor>.npy files.
Result<TensorListing> list_tensors(const std::filesystem::path& folder);

// For each tensor of `first`, its place in `second`, if just one there can be the same tensor of the same
// run. Runs count only if both are dumps.
std::vector<std::optional<size_t>> match_tensors(const TensorListing& first, const TensorListing& second);

}  // namespace cuelight
