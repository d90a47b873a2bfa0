#pragma once

#include <filesystem>

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// Reads a NumPy `.npy` file or an ONNX TensorProto `.pb`; only the latter has a name. Errors name the path.
Result<NamedTensor> read_tensor(const std::filesystem::path& path);
// For a port that is a sequence or optional, a `.pb` file holds ONNX's SequenceProto or OptionalProto.
Result<NamedTensor> read_value(const std::filesystem::path& path, bool is_sequence, bool is_optional);
// ONNX's MapProto. A sequence of maps is a sequence.
Result<NamedTensor> read_map(const std::filesystem::path& path);
// Refuses a file that holds something other than a tensor, as write_tensor does.
Status check_tensor_destination(const std::filesystem::path& path);
// The extension, `.npy` or `.pb`, picks the format. The file is complete or left as it was. A sequence
// is written as a SequenceProto, a map as a MapProto, and nothing as an empty OptionalProto. Only its owner
// can read a new file.
Status write_tensor(const std::filesystem::path& path, const NamedTensor& tensor);
// Likewise, by create_file: for many files, none of which may replace another.
Status create_tensor_file(const std::filesystem::path& path, const NamedTensor& tensor);

}  // namespace cuelight
