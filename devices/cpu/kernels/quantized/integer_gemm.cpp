#include "cuelight/devices/cpu/kernels/quantized/integer_gemm.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "cuelight/devices/cpu/stop.h"
#include "cuelight/runtime/support/round_up.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/quantized/integer_gemm.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/byte_dots-inl.h"
#include "cuelight/devices/cpu/kernels/quantized/rounding-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

using SumTag = hn::ScalableTag<int32_t>;
constexpr SumTag kSums;
constexpr int64_t kSumLanes = hn::MaxLanes(kSums);

// A tile of C stays in registers, beside a row of a panel and a quad of A, each split in two.
constexpr int kTileRows = 4;
// Dot products need no registers for halves, and more sums to hide their latency.
constexpr int kDotTileRows = HWY_ARCH_X86 && kSumLanes < 16 ? 6 : 8;
constexpr int kTileVectors = 2;
constexpr int64_t kPanel = kTileVectors * kSumLanes;
constexpr int64_t kStepBytes = 4 * kPanel;

// A panel has a step for each quad of the depth, with the four bytes of one column after those of another.
// Then come each column's sum, and for each step a byte that says whether it is large.
int64_t panel_bytes(int64_t quads) { return (quads + 1 + ceil_div(quads, kStepBytes)) * kStepBytes; }
int64_t panel_width() { return kPanel; }

struct Tile {
  Rows<const uint8_t> a;
  int32_t a_zero;
  const int8_t* panel;
  int64_t quads;
  Rows<int32_t> c;
  const Requantizing* output;  // In place of `c`, from this row and column on.
  int64_t row, column;
  // Each step of the depth prefetches from `ahead`, and moves it on. An integer, as it may pass B's end.
  uintptr_t ahead, ahead_step;
};

HWY_INLINE Quads quad_at(const uint8_t* bytes) {
  int32_t four = 0;
  std::memcpy(&four, bytes, sizeof(four));
  return hn::Set(kSums, four);
}

// What the sums of one vector of a row start from.
HWY_INLINE Quads first_sums(const Tile& tile, int32_t zero, int vector) {
  const auto* column_sums = reinterpret_cast<const int32_t*>(tile.panel + tile.quads * kStepBytes);
  return hn::Mul(hn::Set(kSums, -zero), hn::LoadU(kSums, column_sums + vector * kSumLanes));
}

// Two rows at a time.
template <int kRows>
HWY_INLINE void store_requantized(const Tile& tile, const Quads (&sums)[kRows][kTileVectors]) {
  const Requantizing output = *tile.output;
  uint8_t* const y = output.y.from(tile.row, tile.column).data;
  Floats factors[kTileVectors], addends[kTileVectors];
  CUELIGHT_UNROLLED(v, kTileVectors) {
    factors[v] = load(output.factors + tile.column + v * kLanes);
    addends[v] = output.addends ? load(output.addends + tile.column + v * kLanes) : splat(0);
  }
  CUELIGHT_UNROLLED(pair, (kRows + 1) / 2) {
    Floats values[2 * kTileVectors];
    CUELIGHT_UNROLLED(r, 2) CUELIGHT_UNROLLED(v, kTileVectors) {
      const Quads own = sums[std::min(2 * pair + r, kRows - 1)][v];
      values[r * kTileVectors + v] = hn::MulAdd(hn::ConvertTo(kFloats, own), factors[v], addends[v]);
    }
    uint8_t bytes[2 * kPanel];
    store_rounded(values, output.zero, output.range, bytes);
    CUELIGHT_UNROLLED(r, 2) {
      if (2 * pair + r < kRows) std::memcpy(y + (2 * pair + r) * output.y.stride, bytes + r * kPanel, kPanel);
    }
  }
}

// Of a panel's first kVectors.
template <int kRows, int kVectors, bool kRequantizes>
void multiply_dot_tile(const Tile& tile) {
  Quads sums[kRows][kVectors];
  CUELIGHT_UNROLLED(v, kVectors) {
    Quads first = first_sums(tile, tile.a_zero - kByteDotShift, v);
    if (kRequantizes && tile.output->bias)
      first = hn::Add(first, hn::LoadU(kSums, tile.output->bias + tile.column + v * kSumLanes));
    CUELIGHT_UNROLLED(r, kRows) sums[r][v] = first;
  }
  const uint8_t* rows[kRows];
  CUELIGHT_UNROLLED(r, kRows) rows[r] = tile.a.data + r * tile.a.stride;
  const auto* step = reinterpret_cast<const int32_t*>(tile.panel);
  const int64_t depth = 4 * tile.quads;
  const uintptr_t ahead_step = tile.ahead_step;
  uintptr_t ahead = tile.ahead;
  for (int64_t k = 0; k < depth; k += 4, step += kPanel, ahead += ahead_step) {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    Quads b[kVectors];
    CUELIGHT_UNROLLED(v, kVectors) b[v] = hn::LoadU(kSums, step + v * kSumLanes);
    CUELIGHT_UNROLLED(r, kRows) {
      const Quads a = quad_at(rows[r] + k);
      CUELIGHT_UNROLLED(v, kVectors) add_byte_dots(a, b[v], sums[r][v]);
    }
  }
  if constexpr (kRequantizes) return store_requantized(tile, sums);
  const Rows<int32_t> c = tile.c;
  CUELIGHT_UNROLLED(r, kRows) CUELIGHT_UNROLLED(v, kVectors) {
    hn::StoreU(sums[r][v], kSums, c.data + r * c.stride + v * kSumLanes);
  }
}

#if HWY_TARGET == HWY_SCALAR
template <int kRows>
void multiply_tile(const Tile& tile) {
  for (int64_t element = 0; element < kRows * kPanel; ++element) {
    const int64_t row = element / kPanel;
    const int64_t column = element % kPanel;
    uint32_t sum = 0;
    for (int64_t k = 0; k < 4 * tile.quads; ++k)
      sum += (*tile.a.from(row, k).data - tile.a_zero) * tile.panel[k / 4 * kStepBytes + 4 * column + k % 4];
    *tile.c.from(row, column).data = static_cast<int32_t>(sum);
  }
}
#else
using Sums = hn::Vec<SumTag>;
using PairTag = hn::Repartition<int16_t, SumTag>;
using Pairs = hn::Vec<PairTag>;

// x86 multiplies bytes a third faster than their widened values, but adds each two products in 16 bits, with
// saturation. So it does that in all steps but the large ones, where some A could saturate.
#if HWY_ARCH_X86 && HWY_MAX_BYTES >= 32
// In place, or GCC computes all the products first, and spills sums to make room for them.
HWY_INLINE void add_pairs(Pairs a, Pairs b, Sums& sums, Sums&) {
  Sums unused = hn::Zero(kSums);
  const Sums products = hn::ReorderWidenMulAccumulate(kSums, a, b, hn::Zero(kSums), unused);
  asm volatile("vpaddd %1, %0, %0" : "+v"(sums.raw) : "v"(products.raw));
}

HWY_INLINE Pairs byte_products(Pairs a, Pairs b) {
#if HWY_MAX_BYTES == 32
  return {_mm256_maddubs_epi16(a.raw, b.raw)};
#else
  return {_mm512_maddubs_epi16(a.raw, b.raw)};
#endif
}
#else
HWY_INLINE void add_pairs(Pairs a, Pairs b, Sums& sums, Sums& more) {
  sums = hn::ReorderWidenMulAccumulate(kSums, a, b, sums, more);
}
#endif

template <int kRows>
void multiply_tile(const Tile& tile) {
  const PairTag pairs;
  const hn::RebindToUnsigned<PairTag> bits;
  const Rows<const uint8_t> a = tile.a;
  const int64_t quads = tile.quads;
  const int8_t* step = tile.panel;
  [[maybe_unused]] const int8_t* is_large = step + (quads + 1) * kStepBytes;
  Sums sums[kRows][kTileVectors][2];  // NEON takes two registers for each.
  CUELIGHT_UNROLLED(r, kRows)
  CUELIGHT_UNROLLED(v, kTileVectors) sums[r][v][0] = sums[r][v][1] = hn::Zero(kSums);

  for (int64_t quad = 0; quad < quads; ++quad, step += kStepBytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(tile.ahead + quad * tile.ahead_step), 0, 2);
    const auto quad_of = [&](int row) HWY_ATTR {
      return hn::BitCast(pairs, quad_at(a.data + row * a.stride + 4 * quad));
    };
    Pairs b[kTileVectors];
    CUELIGHT_UNROLLED(v, kTileVectors) {
      b[v] = hn::BitCast(pairs, hn::LoadU(hn::Repartition<int8_t, SumTag>(), step + 4 * v * kSumLanes));
    }
#if HWY_ARCH_X86 && HWY_MAX_BYTES >= 32
    if (is_large[quad] == 0) [[likely]] {
      CUELIGHT_UNROLLED(r, kRows) CUELIGHT_UNROLLED(v, kTileVectors) {
        add_pairs(byte_products(quad_of(r), b[v]), hn::Set(pairs, 1), sums[r][v][0], sums[r][v][1]);
      }
      continue;
    }
#endif
    Pairs b_even[kTileVectors];
    CUELIGHT_UNROLLED(v, kTileVectors) {
      b_even[v] = hn::ShiftRight<8>(hn::ShiftLeft<8>(b[v]));
      b[v] = hn::ShiftRight<8>(b[v]);
    }
    CUELIGHT_UNROLLED(r, kRows) {
      const Pairs even = hn::And(quad_of(r), hn::Set(pairs, 0xff));
      CUELIGHT_UNROLLED(v, kTileVectors) add_pairs(even, b_even[v], sums[r][v][0], sums[r][v][1]);
      const Pairs odd = hn::BitCast(pairs, hn::ShiftRight<8>(hn::BitCast(bits, quad_of(r))));
      CUELIGHT_UNROLLED(v, kTileVectors) add_pairs(odd, b[v], sums[r][v][0], sums[r][v][1]);
    }
  }

  CUELIGHT_UNROLLED(r, kRows) CUELIGHT_UNROLLED(v, kTileVectors) {
    hn::StoreU(
        hn::Add(hn::RearrangeToOddPlusEven(sums[r][v][0], sums[r][v][1]), first_sums(tile, tile.a_zero, v)),
        kSums, tile.c.data + r * tile.c.stride + v * kSumLanes);
  }
}
#endif

using TileFunction = void (*)(const Tile&);

template <int kVectors, bool kRequantizes, int... kRow>
constexpr auto dot_tiles(std::integer_sequence<int, kRow...> /*rows*/) {
  return std::array<TileFunction, sizeof...(kRow)>{&multiply_dot_tile<kRow + 1, kVectors, kRequantizes>...};
}

// By their rows, from 1, for a panel that has so many columns.
template <int kDotRows = kMayHaveByteDots ? kDotTileRows : 0>
std::span<const TileFunction> tile_functions([[maybe_unused]] int64_t columns,
                                             [[maybe_unused]] bool requantizes) {
  if constexpr (kDotRows > 0) {
    static constexpr auto kWide = dot_tiles<kTileVectors, false>(std::make_integer_sequence<int, kDotRows>());
    static constexpr auto kNarrow = dot_tiles<1, false>(std::make_integer_sequence<int, kDotRows>());
    static constexpr auto kRequantizing =
        dot_tiles<kTileVectors, true>(std::make_integer_sequence<int, kDotRows>());
    if (requantizes) return kRequantizing;
    if (has_byte_dots()) return columns > kSumLanes ? kWide : kNarrow;
  }
  static constexpr std::array<TileFunction, kTileRows> kTiles = {&multiply_tile<1>, &multiply_tile<2>,
                                                                 &multiply_tile<3>, &multiply_tile<4>};
  return kTiles;
}

void multiply_panels(Rows<const uint8_t> a, int32_t a_zero, const int8_t* packed, Rows<int32_t> c,
                     const Requantizing* output, int64_t rows, int64_t quads, int64_t columns) {
  // Where a lone tile reads B, this far ahead hides the latency of main memory.
  constexpr int64_t kAheadBytes = 4096;
  std::span<const TileFunction> functions = tile_functions(columns, output != nullptr);
  // Tiles of nearly one height, since a low one has too few sums to hide their latency.
  const int64_t tiles = ceil_div(rows, std::ssize(functions));
  const int64_t height = rows / tiles;
  const int64_t taller = rows % tiles;
  const int64_t stride = panel_bytes(quads);
  Tile tile{.a_zero = a_zero,
            .quads = quads,
            .output = output,
            .ahead_step = static_cast<uintptr_t>(ceil_div(kStepBytes, tiles))};
  for (int64_t column = 0; column < columns; column += kPanel, packed += stride) {
    tile.panel = packed;
    tile.column = column;
    if (column + kPanel > columns) functions = tile_functions(columns - column, false);
    // Several tiles share the fetching of the next panel.
    tile.ahead = reinterpret_cast<uintptr_t>(packed) + (tiles > 1 ? stride : kAheadBytes);
    for (int64_t index = 0, row = 0; index < tiles; ++index) {
      const int64_t own = height + (index < taller ? 1 : 0);
      tile.a = a.from(row, 0);
      tile.c = c.from(row, column);
      tile.row = row;
      functions[own - 1](tile);
      tile.ahead += tile.ahead_step * quads;
      row += own;
    }
    stop_point_after_multiply_adds(rows * quads * kStepBytes);
  }
}

int64_t requantize_panels(Rows<const uint8_t> a, int32_t a_zero, const int8_t* packed,
                          const Requantizing& output, int64_t rows, int64_t quads, int64_t columns) {
  const int64_t whole = has_byte_dots() ? columns / kPanel * kPanel : 0;
  if (whole > 0) multiply_panels(a, a_zero, packed, {}, &output, rows, quads, whole);
  return whole;
}

// Adds a step to its columns' sums, and tells whether it is large: 255 * 128 just fits 16 bits.
HWY_INLINE bool sum_and_classify(const int8_t* __restrict step, uint32_t* __restrict column_sums) {
  int largest = 0;
  for (int64_t n = 0; n < kPanel; ++n) {
    const int first = step[4 * n] + step[4 * n + 1];
    const int second = step[4 * n + 2] + step[4 * n + 3];
    column_sums[n] += first + second;
    largest = std::max({largest, std::abs(first), std::abs(second)});
  }
  return largest > 128;
}

void pack(Strided<const uint8_t> b, uint8_t flip, int64_t taps, int64_t channels, int64_t columns,
          int8_t* packed) {
  const int64_t depth = taps * channels;
  const int64_t quads = depth_in_quads(depth) / 4;
  const int64_t stride = panel_bytes(quads);
  for (int64_t first = 0; first < columns; first += kPanel)
    std::memset(packed + first / kPanel * stride + quads * kStepBytes, 0, kStepBytes);
  for (int64_t quad = 0; quad < quads; ++quad) {
    if (quad % 64 == 63) stop_point(64 * columns);
    std::array<const uint8_t*, 4> rows{};
    std::array<uint8_t, 4> kept{};  // Rows past the depth are zeros.
    for (int64_t own = 0; own < 4; ++own) {
      const int64_t k = std::min(4 * quad + own, depth - 1);
      rows[own] = &b.at(taps == 1 ? k : k % channels * taps + k / channels, 0);
      kept[own] = 4 * quad + own < depth ? 0xff : 0;
    }
    for (int64_t first = 0; first < columns; first += kPanel) {
      int8_t* const panel = packed + first / kPanel * stride;
      std::array<int8_t, kStepBytes> step{};
      const auto interleave = [&](int64_t count, int64_t apart) HWY_ATTR {
        for (int64_t n = 0; n < count; ++n) {
          for (int own = 0; own < 4; ++own)
            step[4 * n + own] = static_cast<int8_t>((rows[own][(first + n) * apart] ^ flip) & kept[own]);
        }
      };
      if (b.column_stride == 1 && first + kPanel <= columns) {
        interleave(kPanel, 1);
      } else {
        interleave(std::min(kPanel, columns - first), b.column_stride);
      }
      std::ranges::copy(step, panel + quad * kStepBytes);
      panel[(quads + 1) * kStepBytes + quad] =
          sum_and_classify(step.data(), reinterpret_cast<uint32_t*>(panel + quads * kStepBytes)) ? 1 : 0;
    }
  }
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(panel_width);
HWY_EXPORT(panel_bytes);
HWY_EXPORT(pack);
HWY_EXPORT(multiply_panels);
HWY_EXPORT(requantize_panels);

int64_t integer_panel_columns() { return HWY_DYNAMIC_DISPATCH(panel_width)(); }

int64_t packed_integer_bytes(int64_t depth, int64_t columns) {
  return ceil_div(columns, integer_panel_columns()) *
         HWY_DYNAMIC_DISPATCH(panel_bytes)(depth_in_quads(depth) / 4);
}

void pack_integers(Strided<const uint8_t> b, IntegerRange range, int64_t taps, int64_t channels,
                   int64_t columns, int8_t* packed) {
  HWY_DYNAMIC_DISPATCH(pack)(b, static_cast<uint8_t>(packing_shift(range)), taps, channels, columns, packed);
}

void multiply_integers(Rows<const uint8_t> a, int32_t a_zero, const int8_t* packed, Rows<int32_t> c,
                       int64_t rows, int64_t depth, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(multiply_panels)
  (a, a_zero, packed, c, nullptr, rows, depth_in_quads(depth) / 4, columns);
}

int64_t multiply_and_requantize(Rows<const uint8_t> a, int32_t a_zero, const int8_t* packed,
                                const Requantizing& output, int64_t rows, int64_t depth, int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(requantize_panels)(a, a_zero, packed, output, rows, depth_in_quads(depth) / 4,
                                                 columns);
}

}  // namespace cuelight::cpu
#endif
