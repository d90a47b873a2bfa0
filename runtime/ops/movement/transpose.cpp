#include "cuelight/runtime/ops/movement/transpose.h"

#include <numeric>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

std::vector<int64_t> reversed_axes(int64_t rank) {
  std::vector<int64_t> axes(rank);
  std::iota(axes.rbegin(), axes.rend(), 0);
  return axes;
}

Result<Types> infer_transpose(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  const std::vector<int64_t> permutation = transpose_permutation(node);
  if (!std::ranges::is_permutation(permutation, reversed_axes(input.rank()))) {
    return invalid("perm is {}, and must name each axis of {} once", to_string(permutation),
                   to_string(input.shape));
  }
  return Types{{input.dtype, permuted(input.shape, permutation)}};
}

Result<Types> infer_block_shuffle(const NodeFacts& node) {
  CUELIGHT_ASSIGN(BlockShuffle shuffle, block_shuffle(node));
  return Types{{node.input(0).dtype, std::move(shuffle.output)}};
}

}  // namespace

std::vector<int64_t> transpose_permutation(const NodeFacts& node) {
  return node.attributes().integers("perm", reversed_axes(node.input(0).rank()));
}

Result<BlockShuffle> block_shuffle(const NodeFacts& node) {
  constexpr int64_t kLargestBlock = int64_t{1} << 20;  // No tensor has room for the square of more.
  const Shape& shape = node.input(0).shape;
  const int64_t block = node.attributes().integer("blocksize", 0);
  const auto misfit = [&] {
    return invalid("an input of shape {} has no blocks of size {}", to_string(shape), block);
  };
  if (shape.size() != 4 || block < 1 || block > kLargestBlock) return misfit();
  const int64_t images = shape[0], channels = shape[1], height = shape[2], width = shape[3];
  if (node.node().op == "SpaceToDepth") {
    int64_t depth = 0;
    if (height % block != 0 || width % block != 0 || __builtin_mul_overflow(channels, block * block, &depth))
      return misfit();
    return BlockShuffle{{images, channels, height / block, block, width / block, block},
                        {0, 3, 5, 1, 2, 4},
                        {images, depth, height / block, width / block}};
  }
  if (channels % (block * block) != 0) return misfit();
  const int64_t depth = channels / (block * block);
  const Shape output = {images, depth, height * block, width * block};
  CUELIGHT_ASSIGN(const bool is_crd, exact_choice(node, "mode", {"DCR", "CRD"}));
  if (is_crd) return BlockShuffle{{images, depth, block, block, height, width}, {0, 1, 4, 2, 5, 3}, output};
  return BlockShuffle{{images, block, block, depth, height, width}, {0, 3, 4, 1, 5, 2}, output};
}

void add_transpose_rules(Rules& rules) {
  rules.push_back({.name = "DepthToSpace",
                   .attributes = {{"blocksize", kInt, true}, {"mode", kString}},
                   .infer = infer_block_shuffle});
  rules.push_back(
      {.name = "SpaceToDepth", .attributes = {{"blocksize", kInt, true}}, .infer = infer_block_shuffle});
  rules.push_back({.name = "Transpose", .attributes = {{"perm", kInts}}, .infer = infer_transpose});
}

}  // namespace cuelight
