#pragma once

#include <filesystem>

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// Without the seed and the keys that import gives to random nodes.
Graph without_random_keys(Graph graph);

// Writes a graph as an ONNX model, with the constants that its nodes and outputs use. Weights of more than
// 1 GiB in all go into "<path>.data". The graph has no random keys.
Status export_onnx(const Graph& graph, const std::filesystem::path& path);

}  // namespace cuelight
