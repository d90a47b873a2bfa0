#pragma once

#include "cuelight/runtime/graph/overrides.h"

namespace onnx {
class GraphProto;
}

namespace cuelight {

Status apply_overrides(onnx::GraphProto& graph, const ModelOverrides& overrides);

}  // namespace cuelight
