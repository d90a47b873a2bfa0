#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// Some of ONNX Runtime's operators take and give feature maps whose last axis is the channels: those with
// "Nhwc" in their name, and those that set channels_last. Their bytes are what our channels-last kernels
// take.
bool has_channels_last_shapes(const NodeFacts& node);

// Any node, as it would be if its first input had the axes in ONNX's order.
class ChannelsFirst {
 public:
  explicit ChannelsFirst(const NodeFacts& node);
  ChannelsFirst(const ChannelsFirst&) = delete;
  ChannelsFirst& operator=(const ChannelsFirst&) = delete;

  NodeFacts node() const { return {node_, inputs_}; }
  // The shape that the node itself gives to such an output.
  Shape own_shape(Shape shape) const;

 private:
  const Node& node_;
  bool moves_channels_;
  Fact first_;
  std::vector<const Fact*> inputs_;
};

}  // namespace cuelight
