#include "cuelight/devices/cpu/kernels/microsoft/experts.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "cuelight/devices/cpu/kernels/matrix/block_gemm.h"
#include "cuelight/runtime/ops/microsoft/experts.h"

namespace cuelight::cpu {
namespace {

// As in ONNX Runtime, a weight that is not above this counts as 0, even if it is negative or NaN.
constexpr float kLeastRouteWeight = 1e-8F;

// Of equal logits, the later one wins. NaN ranks as infinity, so that it is not passed over.
void rank_experts(const float* logits, std::span<int64_t> experts, int64_t k) {
  const auto key = [=](int64_t expert) {
    return std::pair(std::isnan(logits[expert]) ? INFINITY : logits[expert], expert);
  };
  std::iota(experts.begin(), experts.end(), 0);
  std::ranges::partial_sort(experts, experts.begin() + k, std::greater{}, key);
}

Result<Kernel> make_choose_experts(const Binding& binding) {
  using enum ChooseExperts::Input;
  const int64_t experts = binding.input(kLogits).shape[1];
  const int64_t k = binding.output(0).shape[1];
  const bool has_weights = binding.has_input(kWeights);
  const bool normalizes = binding.attributes().integer("normalizes", 0) != 0;
  const auto body = [=](const Slice& slice, int64_t token) {
    const float* logits = slice.in<float>(kLogits) + token * experts;
    const std::span<int64_t> ranked(reinterpret_cast<int64_t*>(slice.scratch), experts);
    rank_experts(logits, ranked, k);
    const auto weight_at = [&](int64_t rank) {
      return has_weights ? slice.in<float>(kWeights)[token * experts + ranked[rank]]
                         : std::exp(logits[ranked[rank]] - logits[ranked[0]]);
    };
    const int64_t summed = normalizes ? k : has_weights ? 0 : experts;
    float sum = summed == 0 ? 1 : 0;
    for_each_index(summed, [&](int64_t rank) { sum += weight_at(rank); });
    for_each_index(k, [&](int64_t rank) {
      const float weight = sum == 0 ? 0 : weight_at(rank) / sum;
      slice.out<int64_t>(0)[token * k + rank] = ranked[rank];
      slice.out<float>(1)[token * k + rank] = weight > kLeastRouteWeight ? weight : 0;
    });
  };
  return over_indices(binding.output(0).shape[0], kElementsPerSlice / experts, body)
      .with_scratch(experts * sizeof(int64_t));
}

// A counting sort.
Result<Kernel> make_sort_routes(const Binding& binding) {
  using enum SortRoutes::Output;
  const int64_t experts = binding.attributes().integer("experts", 1);
  const int64_t routes = binding.input(0).size();
  const int64_t k = binding.input(0).shape[1];
  const int64_t tiles = binding.output(kTiles).shape[0];
  const auto run = [=](const Slice& slice) {
    const auto* chosen = slice.in<int64_t>(0);
    auto* const next = reinterpret_cast<int64_t*>(slice.scratch);
    std::fill_n(next, experts, 0);
    for_each_index(routes, [&](int64_t route) { ++next[chosen[route]]; });
    auto* tile = slice.out<ExpertTile>(kTiles);
    std::fill_n(tile, tiles, ExpertTile{});
    for (int64_t expert = 0, first = 0; expert < experts; ++expert) {
      const int64_t count = std::exchange(next[expert], first);
      for (int64_t done = 0; done < count; done += ExpertTile::kMostRoutes)
        *tile++ = {expert, first + done, std::min(count - done, ExpertTile::kMostRoutes)};
      first += count;
    }
    for_each_index(routes, [&](int64_t route) {
      const int64_t place = next[chosen[route]]++;
      slice.out<int64_t>(kTokens)[place] = route / k;
      slice.out<int64_t>(kPlaces)[route] = place;
    });
  };
  return Kernel{1, experts * sizeof(int64_t), run};
}

// One block of one tile's product. `a`, `c` and `epilogue` are those of the whole tile.
struct ExpertWork {
  int64_t expert;
  Rows<const float> a;
  Rows<float> c;
  Epilogue epilogue;
  Blocking::Block block;

  Rows<const float> block_a() const { return a.from(block.row, 0); }
  Rows<float> block_c() const { return c.from(block.row, block.column); }
  Epilogue block_epilogue() const { return epilogue.from(block.row, block.column); }
};

// Slices may not depend on the data, so there are enough for full tiles, and those past a tile's routes do
// nothing.
template <class Body>
Kernel over_expert_tiles(const Binding& binding, const ExpertProduct& product, const Blocking& blocking,
                         size_t scratch_bytes, const Body& body) {
  using enum ExpertProduct::Input;
  const int64_t blocks = blocking.count();
  const bool has_bias = binding.has_input(kBias);
  const auto run = [=](const Slice& slice) {
    const ExpertTile& tile = slice.in<ExpertTile>(kTiles)[slice.index / blocks];
    Blocking::Block block = blocking.block(slice.index % blocks);
    block.rows = std::min(block.rows, tile.routes - block.row);
    if (block.rows <= 0) return;
    body(slice, ExpertWork{tile.expert,
                           {slice.in<float>(kRoutes) + tile.first * product.depth, product.depth},
                           {slice.out<float>(0) + tile.first * product.columns, product.columns},
                           {has_bias ? slice.in<float>(kBias) + tile.expert * product.columns : nullptr},
                           block});
  };
  return {binding.input(kTiles).shape[0] * blocks, scratch_bytes, run};
}

int64_t expert_count(const Binding& binding) { return binding.input(ExpertProduct::kWeights).shape[0]; }

// All of a tile's routes are in each block, so that each weight is fetched once.
Blocking expert_blocking(const Binding& binding, const ExpertProduct& product) {
  const int64_t rows = product.tile_routes;
  const int64_t tiles = binding.input(ExpertProduct::kTiles).shape[0];
  return {rows, product.columns, rows,
          block_product(rows, product.depth, product.columns, tiles).block_columns};
}

Result<Kernel> float_expert_kernel(const Binding& binding, const ExpertProduct& product) {
  using enum ExpertProduct::Input;
  const int64_t depth = product.depth;
  const int64_t columns = product.columns;
  const Blocking blocking = expert_blocking(binding, product);
  if (!binding.constant(kWeights)) {
    const auto body = [=](const Slice& slice, const ExpertWork& work) {
      const float* weights = slice.in<float>(kWeights) + (work.expert * columns + work.block.column) * depth;
      multiply_in_pieces({work.block_a().data, depth, 1}, {weights, 1, depth}, work.block_c(),
                         {work.block.rows, depth, work.block.columns}, work.block_epilogue(),
                         reinterpret_cast<float*>(slice.scratch));
    };
    return over_expert_tiles(binding, product, blocking, piece_floats(1) * sizeof(float), body);
  }
  const int64_t floats = packed_size(depth, columns);
  const auto fill = [&](std::byte* to) {
    for (int64_t expert = 0; expert < expert_count(binding); ++expert) {
      pack_panels(binding.constant(kWeights)->values<float>().data() + expert * columns * depth, 1, depth,
                  depth, columns, nullptr, reinterpret_cast<float*>(to) + expert * floats);
    }
  };
  CUELIGHT_ASSIGN(const PackedWeights packed,
                  binding.pack(fmt::format("experts in panels {} of {}x{}", panel_columns(), depth, columns),
                               {kWeights}, expert_count(binding) * floats * sizeof(float), fill));
  return over_expert_tiles(binding, product, blocking, 0, [=](const Slice&, const ExpertWork& work) {
    const float* panels = reinterpret_cast<const float*>(packed.get()) + work.expert * floats;
    multiply(work.block_a(), panels + packed_size(depth, work.block.column), work.block_c(), work.block.rows,
             depth, work.block.columns, work.block_epilogue());
  });
}

// Of one expert, without their addresses.
BlockWeights expert_blocks_of(const Binding& binding, const ExpertProduct& product) {
  using enum BlockEncoding;
  constexpr int64_t kWholeColumn = int64_t{1} << 31;
  const int64_t block = product.block > 0 ? product.block : kWholeColumn;
  return {
      .format = &weight_format(product.bits == 2   ? kUint2
                               : product.bits == 4 ? kUint4
                                                   : kUint8),
      .depth = product.depth,
      .columns = product.columns,
      .block = block,
      .stride = product.depth,
      .zero_points = binding.has_input(ExpertProduct::kZeros) ? ZeroPoints::kPacked : ZeroPoints::kDefault,
      .column_blocks = ceil_div(product.depth, block),
      .packs_zeros_across = product.block == 0};
}

// address_of(input) is only asked for the inputs that the weights have.
template <class AddressOf>
BlockWeights with_expert_addresses(BlockWeights weights, int64_t expert, AddressOf address_of) {
  using enum ExpertProduct::Input;
  const int64_t bits = weights.format->bits;
  const int64_t first = expert * weights.columns;
  weights.codes = reinterpret_cast<const uint8_t*>(address_of(kWeights)) + first * weights.depth * bits / 8;
  weights.scales = reinterpret_cast<const float*>(address_of(kScales)) + first * weights.column_blocks;
  if (weights.zero_points == ZeroPoints::kDefault) return weights;
  weights.zeros =
      address_of(kZeros) + (weights.packs_zeros_across ? expert * ceil_div(weights.columns * bits, 8)
                                                       : first * ceil_div(weights.column_blocks * bits, 8));
  return weights;
}

Result<Kernel> packed_expert_kernel(const Binding& binding, const ExpertProduct& product,
                                    const BlockWeights& weights, const BlockPanels& panels) {
  using enum ExpertProduct::Input;
  const int64_t bytes = panels.bytes();
  const auto fill = [&](std::byte* to) {
    const auto address_of = [&](size_t input) { return binding.constant(input)->data(); };
    for (int64_t expert = 0; expert < expert_count(binding); ++expert)
      pack_blocks(with_expert_addresses(weights, expert, address_of), panels, to + expert * bytes);
  };
  const std::string recipe = fmt::format("{} experts in panels {} of {}x{} in {}", weights.format->name,
                                         panel_columns(), weights.depth, weights.columns, product.block);
  CUELIGHT_ASSIGN(const PackedWeights packed,
                  binding.pack(recipe, {kWeights, kScales, kZeros}, expert_count(binding) * bytes, fill));
  // Rounding in shorter blocks than the file's would give other answers than ONNX Runtime's.
  const bool rounds = product.allows_int8 != 0 && panels.block == product.block;
  const BlockMultiplier multiplier =
      (rounds ? int8_block_multiplier : float_block_multiplier)(panels, product.tile_routes);
  const auto body = [=](const Slice& slice, const ExpertWork& work) {
    multiplier.multiply(work.a, panels, packed.get() + work.expert * bytes, work.c, work.block, work.epilogue,
                        slice.scratch);
  };
  return over_expert_tiles(binding, product, rounds ? multiplier.blocking : expert_blocking(binding, product),
                           multiplier.scratch_bytes, body);
}

Result<Kernel> make_expert_product(const Binding& binding) {
  using enum ExpertProduct::Input;
  CUELIGHT_ASSIGN(const ExpertProduct product, expert_product_of(binding));
  if (product.bits == 0) return float_expert_kernel(binding, product);
  const BlockWeights weights = expert_blocks_of(binding, product);
  const std::optional<BlockPanels> panels = block_panels(weights, nullptr);
  if (panels && binding.constant(kWeights) && binding.constant(kScales) &&
      (!binding.has_input(kZeros) || binding.constant(kZeros))) {
    return packed_expert_kernel(binding, product, weights, *panels);
  }
  const auto body = [=](const Slice& slice, const ExpertWork& work) {
    const auto address_of = [&](size_t input) { return slice.in<std::byte>(input); };
    multiply_plain_blocks(work.block_a(), with_expert_addresses(weights, work.expert, address_of), true,
                          work.block.column, work.block_c(),
                          {work.block.rows, product.depth, work.block.columns}, work.block_epilogue(),
                          reinterpret_cast<float*>(slice.scratch));
  };
  return over_expert_tiles(binding, product, expert_blocking(binding, product),
                           plain_block_floats() * sizeof(float), body);
}

}  // namespace

void add_expert_kernels(Kernels& kernels) {
  kernels[ChooseExperts::kName] = make_choose_experts;
  kernels[SortRoutes::kName] = make_sort_routes;
  kernels[ExpertProduct::kName] = make_expert_product;
}

}  // namespace cuelight::cpu
