#include "cuelight/runtime/ops/common/channels_first.h"

namespace cuelight {

bool has_channels_last_shapes(const NodeFacts& node) {
  return node.node().op.find(".Nhwc") != std::string::npos ||
         node.attributes().integer("channels_last", 0) != 0;
}

ChannelsFirst::ChannelsFirst(const NodeFacts& node)
    : node_(node.node()),
      moves_channels_(has_channels_last_shapes(node) && node.input(0).rank() > 2),
      first_{node.input(0)},
      inputs_(node.inputs().begin(), node.inputs().end()) {
  Shape& shape = first_.type.shape;
  if (moves_channels_) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  inputs_[0] = &first_;
}

Shape ChannelsFirst::own_shape(Shape shape) const {
  if (moves_channels_) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

}  // namespace cuelight
