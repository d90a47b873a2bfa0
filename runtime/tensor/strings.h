#pragma once

#include <string_view>

#include "cuelight/runtime/tensor/tensor.h"

// A tensor of strings is one block of bytes, so that links, plans and traces carry it like any other: for
// each element a uint64_t that says where its text ends, and then all the text. Its size does not follow from
// its type, so it never lies in an arena, and the nodes that read or write one run between stages.

namespace cuelight {

// Copies the texts, of which `shape` must have as many.
Result<Tensor> string_tensor(Shape shape, std::span<const std::string_view> texts);
Result<Tensor> string_tensor(Shape shape, std::span<const std::string> texts);

// One element, in the tensor's own bytes.
std::string_view string_at(const Tensor& strings, int64_t index);
std::vector<std::string_view> strings_of(const Tensor& strings);
// Of all its texts together.
size_t text_bytes(const Tensor& strings);

// For bytes that string_tensor() may not have made.
Status check_strings(const Tensor& strings, size_t most_text_bytes = kMaxTensorBytes);

}  // namespace cuelight
