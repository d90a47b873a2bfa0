#include "cuelight/devices/cpu/kernels/matrix/gemm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "cuelight/devices/cpu/stop.h"
#include "cuelight/runtime/support/round_up.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/matrix/gemm.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/pair_dots-inl.h"
#include "cuelight/devices/cpu/kernels/matrix/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// A tile of C stays in registers, beside one row of a panel and one element of A.
// Without a fused multiply-add, the products need registers too.
constexpr int kTileRows = kHas32Registers ? 8 : HWY_NATIVE_FMA ? 6 : 4;
// A tile of one vector needs more rows, to have enough sums to hide their latency.
constexpr int kNarrowTileRows = HWY_NATIVE_FMA ? 12 : kTileRows;

// A pass covers this much of A, which stays in L2 while B streams by.
constexpr int64_t kPassDepth = 512;
constexpr int64_t kPassFloats = 128 * 384;
// When B is read only once, this far ahead hides the latency of main memory.
constexpr uintptr_t kStreamAheadBytes = 4096;
constexpr int64_t kLineFloats = 16;
// Even where a deeper pass would do no harm to the caches, it would be too long between two stop points.
constexpr int64_t kMostPassDepth = 32768;

// The last panel is only as many vectors wide as it needs.
constexpr int64_t padded(int64_t columns) { return round_up(columns, kLanes); }

int64_t panel_width() { return kPanel; }
int64_t padded_width(int64_t columns) { return padded(columns); }

// Packing

// For a B whose columns are contiguous. Returns the depth that it has packed.
int64_t transpose_four_columns([[maybe_unused]] Rows<const float> columns, [[maybe_unused]] int64_t depth,
                               [[maybe_unused]] Rows<float> to) {
  int64_t k = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> four;
  for (; k + 4 <= depth; k += 4) {
    const auto c0 = hn::LoadU(four, columns.data + k);
    const auto c1 = hn::LoadU(four, columns.data + columns.stride + k);
    const auto c2 = hn::LoadU(four, columns.data + 2 * columns.stride + k);
    const auto c3 = hn::LoadU(four, columns.data + 3 * columns.stride + k);
    const auto low02 = hn::InterleaveLower(four, c0, c2);
    const auto low13 = hn::InterleaveLower(four, c1, c3);
    const auto high02 = hn::InterleaveUpper(four, c0, c2);
    const auto high13 = hn::InterleaveUpper(four, c1, c3);
    hn::StoreU(hn::InterleaveLower(four, low02, low13), four, to.data + k * to.stride);
    hn::StoreU(hn::InterleaveUpper(four, low02, low13), four, to.data + (k + 1) * to.stride);
    hn::StoreU(hn::InterleaveLower(four, high02, high13), four, to.data + (k + 2) * to.stride);
    hn::StoreU(hn::InterleaveUpper(four, high02, high13), four, to.data + (k + 3) * to.stride);
  }
#endif
  return k;
}

void pack_piece(const float* b, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
                const float* scale, float* to) {
  const int64_t width = padded(columns);
  if (column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t n = 0; n < columns; n += kLanes) {
        store(load_first(b + k * depth_stride + n, std::min(kLanes, columns - n)), to + k * width + n);
      }
    }
  } else {
    if (width > columns) std::fill_n(to, depth * width, 0.f);
    for (int64_t first = 0; first < columns; first += 4) {
      const int64_t end = std::min(first + 4, columns);
      int64_t k = 0;
      if (depth_stride == 1 && end == first + 4) {
        k = transpose_four_columns({b + first * column_stride, column_stride}, depth, {to + first, width});
      }
      for (; k < depth; ++k) {
        for (int64_t n = first; n < end; ++n) to[k * width + n] = b[k * depth_stride + n * column_stride];
      }
    }
  }
  for (int64_t n = 0; scale && n < columns; n += kLanes) {
    const Floats factor = load_first(scale + n, std::min(kLanes, columns - n));
    for (int64_t k = 0; k < depth; ++k) store(hn::Mul(load(to + k * width + n), factor), to + k * width + n);
  }
}

void pack(const float* b, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
          const float* scale, float* packed) {
  // Pieces are visited in B's own order, and are small enough to be written in L1.
  const auto piece = [&](int64_t k, int64_t most, int64_t n) {
    const int64_t count = std::min(kPanel, columns - n);
    pack_piece(b + k * depth_stride + n * column_stride, depth_stride, column_stride,
               std::min(most, depth - k), count, scale ? scale + n : nullptr,
               packed + n * depth + k * padded(count));
    stop_point_after_multiply_adds(std::min(most, depth - k) * count * kLanes);
  };
  if (column_stride == 1) {
    for (int64_t k = 0; k < depth; k += 16) {
      for (int64_t n = 0; n < columns; n += kPanel) piece(k, 16, n);
    }
  } else {
    for (int64_t n = 0; n < columns; n += kPanel) {
      for (int64_t k = 0; k < depth; k += 128) piece(k, 128, n);
    }
  }
}

// Multiplying

using PlainMatrix = Rows<const float>;
// Each of its elements is two bfloat16.
struct PairedMatrix : PlainMatrix {
  PairedMatrix from(int64_t row, int64_t column) const { return {PlainMatrix::from(row, column)}; }
};

HWY_INLINE const float* row_of(const PlainMatrix& a, int row) { return a.data + row * a.stride; }
HWY_INLINE const float* row_of(const IndexedMatrix& a, int row) { return a.data + a.rows[row]; }
HWY_INLINE int64_t column_of(const PlainMatrix& /*a*/, int64_t k) { return k; }
HWY_INLINE int64_t column_of(const IndexedMatrix& a, int64_t k) { return a.columns[k]; }

// Rows that are a large power of two apart share cache sets, so each takes up more of L2 than its length.
int64_t row_footprint(const PlainMatrix& a) { return std::min<int64_t>(a.stride & -a.stride, 1024); }
int64_t row_footprint(const IndexedMatrix& /*a*/) { return 0; }

template <class Left>
struct Tile {
  Left a;
  const float* panel;
  int64_t depth;
  Rows<float> c;
  int64_t last_lanes;  // Of the last vector of a row.
  bool resume;
  // The part of the epilogue that is done in registers.
  const float* bias;
  Rows<const float> residual;
  bool clamps;
  float low, high;
  // Each step of the depth prefetches from `ahead`, and moves it on. An integer, as it may pass B's end.
  uintptr_t ahead, ahead_step;
};

template <class Left, int kRows, int kVectors>
void multiply_tile(const Tile<Left>& tile) {
  // A tall tile is one of several that share the fetching of the next panel.
  constexpr int kPrefetches = std::min<int64_t>(ceil_div(kVectors * kLanes, kLineFloats), kRows > 4 ? 2 : 3);
  const Left a = tile.a;
  const Rows<float> c = tile.c;
  const Rows<const float> residual = tile.residual;
  Floats sums[kRows][kVectors];
  CUELIGHT_UNROLLED(r, kRows) CUELIGHT_UNROLLED(v, kVectors) {
    float* element = c.data + r * c.stride + v * kLanes;
    sums[r][v] =
        tile.resume ? load_first(element, v + 1 < kVectors ? kLanes : tile.last_lanes) : hn::Zero(kFloats);
    if (v * kLanes % kLineFloats != 0) continue;
    __builtin_prefetch(element, 1);
    if (residual.data) __builtin_prefetch(residual.data + r * residual.stride + v * kLanes);
  }

  const float* a_rows[kRows];
  CUELIGHT_UNROLLED(r, kRows) a_rows[r] = row_of(a, r);
  const float* panel = tile.panel;
  const int64_t depth = tile.depth;
  const uintptr_t ahead_step = tile.ahead_step / kPrefetches;
  uintptr_t ahead = tile.ahead;
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k, panel += kVectors * kLanes) {
    CUELIGHT_UNROLLED(line, kPrefetches) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      ahead += ahead_step;
    }
    const int64_t column = column_of(a, k);
    Floats b[kVectors];
    CUELIGHT_UNROLLED(v, kVectors) b[v] = load(panel + v * kLanes);
    CUELIGHT_UNROLLED(r, kRows) {
      const Floats factor = splat(a_rows[r][column]);
      if constexpr (std::is_same_v<Left, PairedMatrix>) {
        CUELIGHT_UNROLLED(v, kVectors) add_pair_dots(factor, b[v], sums[r][v]);
      } else {
        CUELIGHT_UNROLLED(v, kVectors) sums[r][v] = hn::MulAdd(factor, b[v], sums[r][v]);
      }
    }
  }

  const int64_t last_lanes = tile.last_lanes;
  const auto lanes_of = [=](int v) { return v + 1 < kVectors ? kLanes : last_lanes; };
  if (const float* bias = tile.bias) {
    CUELIGHT_UNROLLED(v, kVectors) {
      const Floats term = load_first(bias + v * kLanes, lanes_of(v));
      CUELIGHT_UNROLLED(r, kRows) sums[r][v] = hn::Add(sums[r][v], term);
    }
  }
  if (residual.data) {
    CUELIGHT_UNROLLED(r, kRows) CUELIGHT_UNROLLED(v, kVectors) {
      sums[r][v] =
          hn::Add(sums[r][v], load_first(residual.data + r * residual.stride + v * kLanes, lanes_of(v)));
    }
  }
  if (tile.clamps) {
    const Floats low = splat(tile.low);
    const Floats high = splat(tile.high);
    CUELIGHT_UNROLLED(r, kRows) CUELIGHT_UNROLLED(v, kVectors) sums[r][v] = clamp(sums[r][v], low, high);
  }
  if (last_lanes == kLanes) {
    CUELIGHT_UNROLLED(r, kRows)
    CUELIGHT_UNROLLED(v, kVectors) store(sums[r][v], c.data + r * c.stride + v * kLanes);
    return;
  }
  CUELIGHT_UNROLLED(r, kRows)
  CUELIGHT_UNROLLED(v, kVectors) store_first(sums[r][v], c.data + r * c.stride + v * kLanes, lanes_of(v));
}

// Of panels that are `spacing` columns apart. It leaves the plain sums.
void multiply_row_by_streams(const float* a, const float* panel, int64_t depth, int64_t spacing, float* c,
                             bool resume) {
  Floats sums[kPanelStreams][kTileVectors];
  CUELIGHT_UNROLLED(s, kPanelStreams)
  CUELIGHT_UNROLLED(v, kTileVectors)
  sums[s][v] = resume ? load(c + s * spacing + v * kLanes) : hn::Zero(kFloats);
  for (int64_t k = 0; k < depth; ++k, panel += kPanel) {
    const Floats factor = splat(a[k]);
    CUELIGHT_UNROLLED(s, kPanelStreams) CUELIGHT_UNROLLED(v, kTileVectors) {
      const float* b = panel + s * spacing * depth + v * kLanes;
      if (v * kLanes % kLineFloats == 0)
        __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(b) +
                                                         kStreamAheadBytes / kPanelStreams));
      sums[s][v] = hn::MulAdd(factor, load(b), sums[s][v]);
    }
  }
  CUELIGHT_UNROLLED(s, kPanelStreams)
  CUELIGHT_UNROLLED(v, kTileVectors) store(sums[s][v], c + s * spacing + v * kLanes);
}

template <class Left, int kVectors, int... kRow>
constexpr auto tile_table(std::integer_sequence<int, kRow...>) {
  return std::array{&multiply_tile<Left, kRow + 1, kVectors>...};
}

template <class Left, int kVectors = kTileVectors>
void run_tile(const Tile<Left>& tile, int64_t rows, int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return run_tile<Left, kVectors - 1>(tile, rows, columns);
  }
  static constexpr auto kTiles = tile_table<Left, kVectors>(std::make_integer_sequence < int,
                                                            kVectors == 1 ? kNarrowTileRows : kTileRows > ());
  kTiles[rows - 1](tile);
}

// Rows of A over a part of the depth.
template <class Left>
struct Pass {
  Left a;
  int64_t rows, depth;
  bool resume;
};

// Meanwhile fetches `next`, the part of B that is needed after this one. The activation is a clip, or none.
template <class Left>
void multiply_panel(const Pass<Left>& pass, const float* panel, const float* next, Rows<float> c,
                    int64_t columns, const Epilogue& epilogue) {
  const auto tiles =
      static_cast<uint32_t>(ceil_div(pass.rows, columns <= kLanes ? kNarrowTileRows : kTileRows));
  Tile<Left> tile{.panel = panel,
                  .depth = pass.depth,
                  .last_lanes = (columns - 1) % kLanes + 1,
                  .resume = pass.resume,
                  .bias = epilogue.bias,
                  .clamps = epilogue.activation.kind == Activation::Kind::kClip,
                  .low = epilogue.activation.alpha,
                  .high = epilogue.activation.beta,
                  .ahead = tiles > 1 ? reinterpret_cast<uintptr_t>(next)
                                     : reinterpret_cast<uintptr_t>(panel) + kStreamAheadBytes,
                  .ahead_step = (uint32_t{kPanel * sizeof(float)} + tiles - 1) / tiles};

  // Tiles of nearly one height, since a low one has too few sums to hide their latency.
  const uint32_t height = static_cast<uint32_t>(pass.rows) / tiles;
  const uint32_t taller = static_cast<uint32_t>(pass.rows) % tiles;
  int64_t row = 0;
  for (uint32_t index = 0; index < tiles; ++index) {
    const int64_t rows = height + (index < taller ? 1 : 0);
    tile.a = pass.a.from(row, 0);
    tile.c = c.from(row, 0);
    tile.residual = epilogue.residual.from(row, 0);
    run_tile(tile, rows, columns);
    tile.ahead += tile.ahead_step * pass.depth;
    row += rows;
  }
}

// The size of even parts of `size`, in whole units, of about `most` at most.
int64_t even_part(int64_t size, int64_t most, int64_t unit) {
  return size <= most ? size : round_up(ceil_div(size, ceil_div(size, most)), unit);
}

template <class Left>
void multiply_blocks(Left a, const float* packed, Rows<float> c, int64_t rows, int64_t depth, int64_t columns,
                     const Epilogue& epilogue, bool resume, const void* next = nullptr) {
  // Tiles clip in registers. Other activations follow each pass while it is in the cache: on the short rows
  // of one tile, GELU takes half as long again.
  using enum Activation::Kind;
  Epilogue in_tiles = epilogue;
  Activation after_pass;
  if (epilogue.activation.kind == kRelu) in_tiles.activation = {kClip, 0, INFINITY};
  if (in_tiles.activation.kind != kClip) std::swap(in_tiles.activation, after_pass);

  // One tile of rows reads each panel once, so it may as well read it from end to end.
  const int64_t pass_depth = even_part(depth, rows <= kTileRows ? kMostPassDepth : kPassDepth, kLineFloats);
  const int64_t row_floats = std::max({pass_depth, row_footprint(a), int64_t{256}});
  const int64_t pass_rows =
      even_part(rows, std::max<int64_t>(kPassFloats / row_floats, kTileRows), kTileRows);
  const auto panel_at = [&](int64_t k, int64_t column) {
    return packed + column * depth + k * padded(std::min(kPanel, columns - column));
  };

  for (int64_t row = 0; row < rows; row += pass_rows) {
    int64_t k = 0;
    do {
      const Pass<Left> pass{a.from(row, k), std::min(pass_rows, rows - row), std::min(pass_depth, depth - k),
                            resume || k > 0};
      const bool is_last = k + pass.depth == depth;
      // After the product, the next slice most likely goes on where this B ends.
      const float* next_pass = !is_last                 ? panel_at(k + pass.depth, 0)
                               : row + pass_rows < rows ? packed
                               : next                   ? static_cast<const float*>(next)
                                                        : packed + depth * padded(columns);
      for (int64_t column = 0; column < columns; column += kPanel) {
        multiply_panel(pass, panel_at(k, column),
                       column + kPanel < columns ? panel_at(k, column + kPanel) : next_pass,
                       c.from(row, column), std::min(kPanel, columns - column),
                       is_last ? in_tiles.from(row, column) : Epilogue{});
        stop_point_after_multiply_adds(pass.rows * pass.depth * std::min(kPanel, columns - column));
      }
      k += pass.depth;
    } while (k < depth);
    if (after_pass.kind != kNone) {
      const Rows<float> sums = c.from(row, 0);
      apply_epilogue({.activation = after_pass}, {sums.data, sums.stride}, sums,
                     std::min(pass_rows, rows - row), columns);
    }
  }
}

void multiply_plain(PlainMatrix a, const float* packed, Rows<float> c, int64_t rows, int64_t depth,
                    int64_t columns, const Epilogue& epilogue, bool resume, const void* next) {
  const int64_t spacing =
      rows == 1 && depth <= kMostPassDepth ? columns / (kPanelStreams * kPanel) * kPanel : 0;
  for (int64_t column = 0; column < spacing; column += kPanel) {
    multiply_row_by_streams(a.data, packed + column * depth, depth, spacing, c.data + column, resume);
    stop_point_after_multiply_adds(depth * kPanelStreams * kPanel);
  }
  const int64_t done = kPanelStreams * spacing;
  if (done > 0) apply_epilogue(epilogue, {c.data, c.stride}, c, 1, done);
  if (done < columns)
    multiply_blocks(a, packed + done * depth, c.from(0, done), rows, depth, columns - done,
                    epilogue.from(0, done), resume, next);
}

void multiply_by_index(IndexedMatrix a, const float* packed, Rows<float> c, int64_t rows, int64_t depth,
                       int64_t columns, const Epilogue& epilogue) {
  multiply_blocks(a, packed, c, rows, depth, columns, epilogue, false);
}

bool has_pairs() { return has_pair_dots(); }

void round_and_multiply(PlainMatrix a, const float* packed, Rows<float> c, int64_t rows, int64_t depth,
                        int64_t columns, const Epilogue& epilogue, Rows<float> spare) {
  if constexpr (kMayHavePairDots) {
    for (int64_t row = 0; row < rows; ++row) {
      const float* from = a.from(row, 0).data;
      float* to = spare.from(row, 0).data;
      int64_t k = 0;
      for (; k + 2 * kLanes <= depth; k += 2 * kLanes)
        store(pair_up(load(from + k), load(from + k + kLanes)), to + k / 2);
      if (k == depth) continue;
      const int64_t first = std::min(kLanes, depth - k);
      store(pair_up(load_first(from + k, first), load_first(from + k + first, depth - k - first)),
            to + k / 2);
    }
    multiply_blocks(PairedMatrix{{spare.data, spare.stride}}, packed, c, rows, ceil_div(depth, 2), columns,
                    epilogue, false);
  }
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(panel_width);
HWY_EXPORT(padded_width);
HWY_EXPORT(pack);
HWY_EXPORT(multiply_plain);
HWY_EXPORT(multiply_by_index);
HWY_EXPORT(has_pairs);
HWY_EXPORT(round_and_multiply);

int64_t panel_columns() { return HWY_DYNAMIC_DISPATCH(panel_width)(); }

int64_t packed_size(int64_t depth, int64_t columns) {
  return depth * HWY_DYNAMIC_DISPATCH(padded_width)(columns);
}

void pack_panels(const float* b, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
                 const float* column_scale, float* packed) {
  HWY_DYNAMIC_DISPATCH(pack)(b, depth_stride, column_stride, depth, columns, column_scale, packed);
}

void multiply(Rows<const float> a, const float* packed, Rows<float> c, int64_t rows, int64_t depth,
              int64_t columns, const Epilogue& epilogue, bool resume, const void* next) {
  if (depth == 0) a = {};  // Its rows have no elements to point at.
  HWY_DYNAMIC_DISPATCH(multiply_plain)(a, packed, c, rows, depth, columns, epilogue, resume, next);
}

void multiply_indexed(IndexedMatrix a, const float* packed, Rows<float> c, int64_t rows, int64_t depth,
                      int64_t columns, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(multiply_by_index)(a, packed, c, rows, depth, columns, epilogue);
}

bool can_multiply_pairs() { return HWY_DYNAMIC_DISPATCH(has_pairs)(); }

void multiply_pairs(Rows<const float> a, const float* packed, Rows<float> c, int64_t rows, int64_t depth,
                    int64_t columns, const Epilogue& epilogue, Rows<float> spare) {
  HWY_DYNAMIC_DISPATCH(round_and_multiply)(a, packed, c, rows, depth, columns, epilogue, spare);
}

}  // namespace cuelight::cpu
#endif
