#pragma once

#include <span>

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

constexpr int kNewestOpset = 27;  // That of onnx 1.22. A later one may change what any operator means.

// Whether a custom operator may have this name: its domain is neither ONNX's default one nor cuelight's own.
bool is_in_open_domain(std::string_view op);
// The version of its domain that a node gets where nothing names one. It is the newest, as in ONNX Runtime,
// and for a custom operator its `since`.
int default_opset(const Node& node);

// Refuses a version of ONNX's default domain that the rules do not know.
Status check_opset(int64_t opset);
// Lists every operator that has no rule at its node's opset. Reads only names, operators, opsets and
// custom rules.
Status check_supported(std::span<const Node> nodes);

}  // namespace cuelight
