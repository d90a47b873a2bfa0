#pragma once

#include <span>
#include <string>
#include <vector>

#include "cuelight/actors/cuelight.h"
#include "output/files_in_use.h"

namespace cuelight::cli {

// Where -o and --format put a run's outputs. With no folder, both calls do nothing.
struct OutputFiles {
  std::string folder;
  std::string format = "npy";

  // Before the run, so that none is wasted. It refuses to replace a file that is in use, or is no tensor.
  Status prepare(const FilesInUse& used) const;
  // Replaces all of the folder's outputs in this format. If they cannot be written, the old ones stay.
  Status write(std::span<const NamedTensor> outputs) const;
};

std::vector<NamedTensor> name_outputs(const Model& model, std::span<const Tensor> tensors);

}  // namespace cuelight::cli
