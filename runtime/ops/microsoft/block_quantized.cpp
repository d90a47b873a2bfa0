#include "cuelight/runtime/ops/microsoft/block_quantized.h"

#include <bit>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/matrix/matmul.h"
#include "cuelight/runtime/ops/microsoft/mixture_of_experts.h"
#include "cuelight/runtime/support/round_up.h"
#include "cuelight/runtime/tensor/narrow_floats.h"

namespace cuelight {
namespace {

// So that a product of two sizes cannot overflow.
constexpr int64_t kMostBlockedSize = int64_t{1} << 30;

Result<int64_t> block_size_attribute(const NodeFacts& node) {
  const int64_t block = node.attributes().integer("block_size", 128);
  if (block < 16 || block > kMostBlockedSize || !std::has_single_bit(static_cast<uint64_t>(block)))
    return invalid("block_size is {}, but must be a power of two from 16 to 2^30", block);
  return block;
}

Result<int64_t> code_bits_attribute(const NodeFacts& node) {
  const int64_t bits = node.attributes().integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) return unsupported("bits is {}, but must be 2, 4 or 8", bits);
  return bits;
}

// Older files have it flat.
Status expect_rows_or_flat(const NodeFacts& node, size_t input, std::string_view name, int64_t rows,
                           int64_t columns) {
  if (node.has_input(input) && node.input(input).shape == Shape{rows * columns}) return {};
  return expect_input_shape(node, input, name, {rows, columns});
}

// B may have 0 in place of any of its sizes, and then stands for weights that are all zero.
bool is_omitted_projection(const TensorType& codes, const Shape& full) {
  const auto fits = [](int64_t size, int64_t wanted) { return size == 0 || size == wanted; };
  return codes.size() == 0 && std::ranges::equal(codes.shape, full, fits);
}

Status check_nbits_operands(const NodeFacts& node, const BlockProduct& product) {
  using Input = BlockProductInput;
  CUELIGHT_ASSIGN(const int64_t bits, code_bits_attribute(node));
  CUELIGHT_TRY(expect_input_dtype(node, Input::kGroups, "g_idx", {DType::kInt32}));
  CUELIGHT_TRY(expect_same_dtype(node, Input::kBias, Input::kA));
  CUELIGHT_TRY(expect_input_shape(node, Input::kBias, "the bias", {product.columns}));
  const bool packs_zeros = node.has_input(Input::kZeros) && node.input(Input::kZeros).dtype == DType::kUint8;
  if (!packs_zeros) CUELIGHT_TRY(expect_same_dtype(node, Input::kZeros, Input::kA));

  const int64_t blocks = ceil_div(product.depth, product.block);
  const Shape codes{product.columns, blocks, product.block * bits / 8};
  if (is_omitted_projection(node.input(Input::kCodes), codes)) return {};
  CUELIGHT_TRY(expect_input_shape(node, Input::kCodes, "B", codes));
  CUELIGHT_TRY(expect_rows_or_flat(node, Input::kScales, "the input scales", product.columns, blocks));
  CUELIGHT_TRY(expect_rows_or_flat(node, Input::kZeros, "the input zero_points", product.columns,
                                   packs_zeros ? ceil_div(blocks * bits, 8) : blocks));
  if (node.has_input(Input::kGroups) && node.input(Input::kGroups).shape == Shape{blocks * product.block})
    return {};
  return expect_input_shape(node, Input::kGroups, "g_idx", {product.depth});
}

Status check_bnb4_operands(const NodeFacts& node, const BlockProduct& product) {
  const auto expect_at_least = [&](size_t input, std::string_view name, int64_t least) -> Status {
    if (node.input(input).size() >= least) return {};
    return invalid("{} has {} elements, but K, N and block_size call for {}", name, node.input(input).size(),
                   least);
  };
  const int64_t weights = product.columns * product.depth;
  CUELIGHT_TRY(expect_at_least(BlockProductInput::kCodes, "B", ceil_div(weights, 2)));
  return expect_at_least(BlockProductInput::kScales, "absmax", ceil_div(weights, product.block));
}

Result<Types> infer_block_product(const NodeFacts& node) {
  using Input = BlockProductInput;
  CUELIGHT_ASSIGN(const BlockProduct product, block_product_of(node));
  const TensorType& a = node.input(Input::kA);
  if (a.dtype != DType::kFloat32) return unsupported("an A of {} is not supported", name_of(a.dtype));
  CUELIGHT_TRY(expect_input_dtype(node, Input::kCodes, "B", {DType::kUint8}));
  CUELIGHT_TRY(expect_same_dtype(node, Input::kScales, Input::kA));
  CUELIGHT_TRY(product.pads_columns ? check_nbits_operands(node, product)
                                    : check_bnb4_operands(node, product));

  const int64_t inner = product.is_transposed ? product.depth : product.columns;
  if (a.shape.empty() || a.shape.back() != inner) {
    return invalid("A has shape {}, but its last size must be {}, which is {}", to_string(a.shape),
                   product.is_transposed ? "K" : "N", inner);
  }
  Shape shape = a.shape;
  shape.back() = product.is_transposed ? product.columns : product.depth;
  return one_output(a.dtype, std::move(shape));
}

Result<Types> infer_block_gather(const NodeFacts& node) {
  using Input = BlockGatherInput;
  CUELIGHT_TRY(expect_indices(node));
  CUELIGHT_ASSIGN(const BlockGather gather, block_gather_of(node));
  // The kernel reads float16, so that no run widens a whole table of scales.
  const TensorType& scales = node.input(Input::kScales);
  if (scales.dtype != DType::kFloat32 && scales.dtype != DType::kFloat16)
    return unsupported("scales of {} are not supported", name_of(scales.dtype));

  Shape blocks = gather.shape;
  blocks[gather.quantize_axis] = ceil_div(blocks[gather.quantize_axis], gather.block);
  if (is_narrow_float(node.input(Input::kData).dtype)) {
    if (node.has_input(Input::kZeros)) return invalid("floating data takes no zero points");
    for (int64_t axis = 0; axis < std::min(std::ssize(blocks), std::ssize(scales.shape)); ++axis) {
      if (axis != gather.quantize_axis && scales.shape[axis] == 1) blocks[axis] = 1;
    }
  }
  CUELIGHT_TRY(expect_input_shape(node, Input::kScales, "the input scales", blocks));
  blocks.back() = ceil_div(blocks.back(), gather.values_per_byte);
  CUELIGHT_TRY(expect_same_dtype(node, Input::kZeros, Input::kData));
  CUELIGHT_TRY(expect_input_shape(node, Input::kZeros, "the input zero_points", blocks));

  Shape shape = gather.shape;
  const Shape& indices = node.input(Input::kIndices).shape;
  shape.insert(shape.erase(shape.begin() + gather.gather_axis), indices.begin(), indices.end());
  return one_output(scales.dtype, std::move(shape));
}

}  // namespace

Result<BlockProduct> block_product_of(const NodeFacts& node) {
  using enum BlockEncoding;
  BlockProduct product;
  CUELIGHT_ASSIGN(product.depth, integer_attribute(node, "K", 0, 0, kMostBlockedSize));
  CUELIGHT_ASSIGN(product.columns, integer_attribute(node, "N", 0, 0, kMostBlockedSize));
  CUELIGHT_ASSIGN(product.block, block_size_attribute(node));
  if (node.node().op == "com.microsoft.MatMulBnb4") {
    CUELIGHT_ASSIGN(const int64_t type, integer_attribute(node, "quant_type", 0, 0, 1));
    product.encoding = type == 0 ? kFp4 : kNf4;
    product.pads_columns = false;
    product.is_transposed = node.attributes().integer("transB", 1) != 0;
    return product;
  }
  if (node.attributes().integer("weight_prepacked", 0) != 0)
    return unsupported("weights that are prepacked for ONNX Runtime's CUDA kernels are not supported");
  CUELIGHT_ASSIGN(const int64_t bits, code_bits_attribute(node));
  product.encoding = bits == 2 ? kUint2 : bits == 4 ? kUint4 : kUint8;
  product.allows_int8 = node.attributes().integer("accuracy_level", 0) == 4;
  return product;
}

Result<BlockGather> block_gather_of(const NodeFacts& node) {
  const TensorType& data = node.input(BlockGatherInput::kData);
  const bool is_real = is_narrow_float(data.dtype);
  if (!is_real && data.dtype != DType::kUint8 && data.dtype != DType::kUint4 && data.dtype != DType::kInt4)
    return unsupported("data of {} is not supported", name_of(data.dtype));
  BlockGather gather{.shape = data.shape};
  const int64_t rank = std::ssize(data.shape);
  CUELIGHT_ASSIGN(gather.gather_axis, normalize_axis(node.attributes().integer("gather_axis", 0), rank));
  CUELIGHT_ASSIGN(gather.quantize_axis, normalize_axis(node.attributes().integer("quantize_axis", 1), rank));
  if (is_real && node.attributes().integer("block_size", 128) == 0) {
    gather.block = std::max<int64_t>(data.shape[gather.quantize_axis], 1);
  } else {
    CUELIGHT_ASSIGN(gather.block, block_size_attribute(node));
  }
  if (is_real) return gather;

  CUELIGHT_ASSIGN(const int64_t bits, code_bits_attribute(node));
  if (data.dtype != DType::kUint8) {
    if (bits != 4) return invalid("bits is {}, but the data is {}", bits, name_of(data.dtype));
    return gather;
  }
  if (bits < 8 && (gather.quantize_axis != rank - 1 || gather.gather_axis == rank - 1))
    return invalid(
        "data that is packed into bytes must be quantised along its last axis, and gathered along another");
  gather.values_per_byte = 8 / bits;
  gather.shape.back() *= gather.values_per_byte;
  return gather;
}

void add_block_quantized_rules(Rules& rules) {
  using enum AttributeKind;
  rules.push_back({.name = "com.microsoft.MatMulNBits",
                   .inputs = {3, 6},
                   .attributes = {{"K", kInt, true},
                                  {"N", kInt, true},
                                  {"block_size", kInt, true},
                                  {"bits", kInt},
                                  {"accuracy_level", kInt},
                                  {"weight_prepacked", kInt}},
                   .infer = infer_block_product,
                   .multiply_adds = product_multiply_adds});
  rules.push_back({.name = "com.microsoft.MatMulBnb4",
                   .inputs = {3, 3},
                   .attributes = {{"K", kInt, true},
                                  {"N", kInt, true},
                                  {"block_size", kInt, true},
                                  {"quant_type", kInt, true},
                                  {"transB", kInt},
                                  {"training_mode", kInt}},
                   .infer = infer_block_product,
                   .multiply_adds = product_multiply_adds});
  rules.push_back(
      {.name = "com.microsoft.GatherBlockQuantized",
       .inputs = {3, 4},
       .attributes = {{"gather_axis", kInt}, {"quantize_axis", kInt}, {"block_size", kInt}, {"bits", kInt}},
       .infer = infer_block_gather});
  add_mixture_of_experts_rules(rules);
}

}  // namespace cuelight
