#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

struct TensorDifference {
  std::string tensor;
  std::string node;  // That made it, and its operator, if either folder says.
  std::string op;
  uint64_t run = 0;
  std::string mismatch;  // Of types, shapes, or where NaN and infinities are; else empty.
  double largest_error = 0;
  double largest_value = 0;  // The largest finite magnitude in either.
  int64_t index = 0;         // Flat, of the largest error.
  double cosine = 1;
  bool differs = false;  // Beyond the tolerance.
  double distance = 0;   // The L2 norm of the errors over the larger norm of the two; 1 for a mismatch.
};

struct FolderDifference {
  std::vector<TensorDifference> tensors;  // That both have, by run and then in the model's order.
  std::vector<std::string> only_in_first;
  std::vector<std::string> only_in_second;
};

constexpr double kDefaultDiffTolerance = 1e-4;

// Floats differ where the largest error is more than `tolerance` times the largest value; other types must be
// equal. It leaves the names and the run empty.
TensorDifference diff_tensors(const Tensor& first, const Tensor& second, double tolerance);

// Each folder is a dump, or holds <tensor>.npy files. Having no tensor in common is an error.
Result<FolderDifference> diff_folders(const std::filesystem::path& first, const std::filesystem::path& second,
                                      double tolerance = kDefaultDiffTolerance);

}  // namespace cuelight
