#include "cuelight/devices/cpu/kernels/quantized/integer_gemm.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cuelight/devices/cpu/stop.h"
#include "cuelight/runtime/support/round_up.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/quantized/integer_gemm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using SumTag = hn::ScalableTag<int32_t>;
constexpr SumTag kSums;
constexpr int64_t kSumLanes = hn::MaxLanes(kSums);

// A tile of C stays in registers, beside a row of a panel and a quad of A, each split in two.
constexpr int kTileRows = kIntegerTileRows;
constexpr int kTileVectors = 2;
constexpr int64_t kPanel = kTileVectors * kSumLanes;
constexpr int64_t kStepBytes = 4 * kPanel;

// A panel has a step for each quad of the depth, with the four bytes of one column after those of another.
// Then come each column's sum, and for each step a byte that says whether it is large.
int64_t panel_bytes(int64_t quads) { return (quads + 1 + ceil_div(quads, kStepBytes)) * kStepBytes; }
int64_t panel_width() { return kPanel; }

struct Tile {
  Rows<const uint8_t> a;
  const int32_t* a_zeros;
  const int8_t* panel;
  int64_t quads;
  Rows<int32_t> c;
};

#if HWY_TARGET == HWY_SCALAR
template <int kRows>
void multiply_tile(const Tile& tile) {
  for (int64_t element = 0; element < kRows * kPanel; ++element) {
    const int64_t row = element / kPanel;
    const int64_t column = element % kPanel;
    uint32_t sum = 0;
    for (int64_t k = 0; k < 4 * tile.quads; ++k)
      sum += (*tile.a.from(row, k).data - tile.a_zeros[row]) *
             tile.panel[k / 4 * kStepBytes + 4 * column + k % 4];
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
constexpr bool kMultipliesBytes = true;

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
constexpr bool kMultipliesBytes = false;

HWY_INLINE void add_pairs(Pairs a, Pairs b, Sums& sums, Sums& more) {
  sums = hn::ReorderWidenMulAccumulate(kSums, a, b, sums, more);
}
[[maybe_unused]] Pairs byte_products(Pairs a, Pairs b);
#endif

template <int kRows>
void multiply_tile(const Tile& tile) {
  // Far enough to hide the latency of the last cache. The address may pass B's end, so it is an integer.
  constexpr uintptr_t kAheadBytes = 2048;
  const PairTag pairs;
  const hn::RebindToUnsigned<PairTag> bits;
  const Rows<const uint8_t> a = tile.a;
  const int64_t quads = tile.quads;
  const int8_t* step = tile.panel;
  const auto* column_sums = reinterpret_cast<const int32_t*>(step + quads * kStepBytes);
  const int8_t* is_large = step + (quads + 1) * kStepBytes;
// NOLINTNEXTLINE(bugprone-macro-parentheses): `index` is declared here.
#define CUELIGHT_EACH(index, count) _Pragma("GCC unroll 8") for (int index = 0; (index) < (count); ++(index))
  Sums sums[kRows][kTileVectors][2];  // NEON takes two registers for each.
  CUELIGHT_EACH(r, kRows) CUELIGHT_EACH(v, kTileVectors) sums[r][v][0] = sums[r][v][1] = hn::Zero(kSums);

  for (int64_t quad = 0; quad < quads; ++quad, step += kStepBytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(step) + kAheadBytes));
    const auto quad_of = [&](int row) HWY_ATTR {
      int32_t four = 0;
      std::memcpy(&four, a.data + row * a.stride + 4 * quad, sizeof(four));
      return hn::BitCast(pairs, hn::Set(kSums, four));
    };
    Pairs b[kTileVectors];
    CUELIGHT_EACH(v, kTileVectors) {
      b[v] = hn::BitCast(pairs, hn::LoadU(hn::Repartition<int8_t, SumTag>(), step + 4 * v * kSumLanes));
    }
    if constexpr (kMultipliesBytes) {
      if (is_large[quad] == 0) [[likely]] {
        CUELIGHT_EACH(r, kRows) CUELIGHT_EACH(v, kTileVectors) {
          add_pairs(byte_products(quad_of(r), b[v]), hn::Set(pairs, 1), sums[r][v][0], sums[r][v][1]);
        }
        continue;
      }
    }
    Pairs b_even[kTileVectors];
    CUELIGHT_EACH(v, kTileVectors) {
      b_even[v] = hn::ShiftRight<8>(hn::ShiftLeft<8>(b[v]));
      b[v] = hn::ShiftRight<8>(b[v]);
    }
    CUELIGHT_EACH(r, kRows) {
      const Pairs even = hn::And(quad_of(r), hn::Set(pairs, 0xff));
      CUELIGHT_EACH(v, kTileVectors) add_pairs(even, b_even[v], sums[r][v][0], sums[r][v][1]);
      const Pairs odd = hn::BitCast(pairs, hn::ShiftRight<8>(hn::BitCast(bits, quad_of(r))));
      CUELIGHT_EACH(v, kTileVectors) add_pairs(odd, b[v], sums[r][v][0], sums[r][v][1]);
    }
  }

  CUELIGHT_EACH(r, kRows) CUELIGHT_EACH(v, kTileVectors) {
    const Sums excess =
        hn::Mul(hn::Set(kSums, tile.a_zeros[r]), hn::LoadU(kSums, column_sums + v * kSumLanes));
    hn::StoreU(hn::Sub(hn::RearrangeToOddPlusEven(sums[r][v][0], sums[r][v][1]), excess), kSums,
               tile.c.data + r * tile.c.stride + v * kSumLanes);
  }
#undef CUELIGHT_EACH
}
#endif

template <int... kIndex>
constexpr auto tile_table(std::integer_sequence<int, kIndex...>) {
  return std::array{&multiply_tile<kIndex + 1>...};
}

void multiply_panels(Rows<const uint8_t> a, const int32_t* a_zeros, const int8_t* packed, Rows<int32_t> c,
                     int64_t rows, int64_t quads, int64_t columns) {
  static constexpr auto kTiles = tile_table(std::make_integer_sequence<int, kTileRows>());
  for (int64_t column = 0; column < columns; column += kPanel, packed += panel_bytes(quads)) {
    for (int64_t row = 0; row < rows; row += kTileRows) {
      kTiles[std::min<int64_t>(kTileRows, rows - row) - 1](
          {a.from(row, 0), a_zeros + row, packed, quads, c.from(row, column)});
    }
    stop_point_after_multiply_adds(rows * quads * kStepBytes);
  }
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

int64_t integer_panel_columns() { return HWY_DYNAMIC_DISPATCH(panel_width)(); }

int64_t packed_integer_bytes(int64_t depth, int64_t columns) {
  return ceil_div(columns, integer_panel_columns()) *
         HWY_DYNAMIC_DISPATCH(panel_bytes)(depth_in_quads(depth) / 4);
}

void pack_integers(Strided<const uint8_t> b, IntegerRange range, int64_t taps, int64_t channels,
                   int64_t columns, int8_t* packed) {
  HWY_DYNAMIC_DISPATCH(pack)(b, static_cast<uint8_t>(packing_shift(range)), taps, channels, columns, packed);
}

void multiply_integers(Rows<const uint8_t> a, const int32_t* a_zeros, const int8_t* packed, Rows<int32_t> c,
                       int64_t rows, int64_t depth, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(multiply_panels)(a, a_zeros, packed, c, rows, depth_in_quads(depth) / 4, columns);
}

}  // namespace cuelight::cpu
#endif
