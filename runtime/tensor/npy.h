#pragma once

#include <span>
#include <string>
#include <string_view>

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

// A copy of the array in a `.npy` file, row-major and in this machine's byte order.
Result<Tensor> parse_npy(std::span<const std::byte> file);

struct NpyFile {
  std::string header;
  Tensor data;  // Its bytes follow the header.
};

// The tensor must have passed check_limits.
Result<NpyFile> encode_npy(const Tensor& tensor);
// Whether encode_npy() takes it.
bool npy_can_hold(const Tensor& tensor);

}  // namespace cuelight
