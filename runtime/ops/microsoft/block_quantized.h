#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// The inputs of MatMulNBits. MatMulBnb4 has the first three. Only a fused step has a residual.
struct BlockProductInput {
  enum : size_t { kA, kCodes, kScales, kZeros, kGroups, kBias, kResidual };
};

enum class BlockEncoding : uint8_t { kUint2, kUint4, kUint8, kFp4, kNf4 };

// A product with the transpose of weights that are stored as [columns, depth], in blocks that share a scale.
struct BlockProduct {
  BlockEncoding encoding = BlockEncoding::kUint4;
  int64_t depth = 0, columns = 0, block = 0;
  // MatMulNBits starts a block with each column. MatMulBnb4's blocks run on from one column into the next.
  bool pads_columns = true;
  // MatMulBnb4 with transB 0 multiplies by the weights as they are stored, so A has `columns` columns.
  bool is_transposed = true;
  bool allows_int8 = false;  // A may be rounded to int8, in the same blocks.
};
// Of MatMulNBits or MatMulBnb4.
Result<BlockProduct> block_product_of(const NodeFacts& node);

struct BlockGatherInput {
  enum : size_t { kData, kIndices, kScales, kZeros };
};

struct BlockGather {
  Shape shape;  // Of the table, in values.
  int64_t gather_axis = 0, quantize_axis = 0, block = 0;
  int64_t values_per_byte = 1;  // Of the data and the zero points, along the last axis.
};
Result<BlockGather> block_gather_of(const NodeFacts& node);

}  // namespace cuelight
