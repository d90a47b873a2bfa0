#pragma once

#include <filesystem>
#include <span>

#include "cuelight/runtime/custom/registry.h"
#include "cuelight/runtime/graph/graph.h"
#include "cuelight/runtime/graph/overrides.h"
#include "cuelight/runtime/onnx/external_data.h"
#include "cuelight/runtime/tensor/input_file.h"

namespace cuelight {

// Reads an ONNX model into a graph that has passed check_graph. The graph does not refer to `bytes`.
// External data is looked for in `supplied`, and then beside `path` unless that is empty. Errors leave it to
// the caller to name the model's file. `mapped` gets the temporary files that the weights lie in.
Result<Graph> import_onnx(std::span<const std::byte> bytes, const std::filesystem::path& path,
                          const SuppliedFiles& supplied = {}, MappedFiles* mapped = nullptr,
                          const OperatorRegistry& custom = {}, const ModelOverrides& overrides = {});
// Likewise. The file is parsed as it is read, so its bytes are never in memory beside the graph's.
Result<Graph> import_onnx(const InputFile& file, const std::filesystem::path& path,
                          const SuppliedFiles& supplied, MappedFiles* mapped, const OperatorRegistry& custom,
                          const ModelOverrides& overrides);

}  // namespace cuelight
