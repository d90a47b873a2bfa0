#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>

#include "cuelight/devices/cpu/kernels/matrix/block_gemm.h"
#include "cuelight/devices/cpu/stop.h"
#include "cuelight/runtime/support/round_up.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/matrix/block_gemm_int8.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/byte_dots-inl.h"
#include "cuelight/devices/cpu/kernels/matrix/block_panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

constexpr int kInt8TileRows = 4;
constexpr int kInt8DotTileRows = kHas32Registers ? 8 : 4;
// A slice rounds its own rows of A. B is small, and cheap to read again, so slices are low and wide.
constexpr int64_t kInt8BlockRows = 32;
// For a few rows, rounding them takes a twentieth of the time to read this much of B.
constexpr int64_t kLeastStreamedBytes = int64_t{72} << 10;
constexpr int64_t kLeastPanelsOfManyRows = 16;

// In the scratch, each rounded block of a row of A is this, and then its bytes.
struct RoundedBlock {
  float scale;
  float sum;          // Of the bytes.
  int32_t first_dot;  // What its integer sums start from.
};

int64_t rounded_block_bytes(const BlockPanels& panels) {
  return int64_t{sizeof(RoundedBlock)} + panels.block;
}
int64_t rounded_row_bytes(const BlockPanels& panels) {
  return ceil_div(panels.depth, panels.block) * rounded_block_bytes(panels);
}

// `count` elements, and zeros up to `size`.
HWY_INLINE void round_block(const float* from, int64_t count, int64_t size, int32_t code_offset,
                            std::byte* to) {
  // As integers, the magnitudes have a NaN above all others.
  Words magnitudes = hn::Zero(kWords);
  for_each_vector(count, [&](int64_t k, int64_t lanes) CUELIGHT_INLINE_LAMBDA {
    magnitudes = hn::Max(magnitudes, hn::BitCast(kWords, hn::Abs(load_first(from + k, lanes))));
  });
  const float largest = hn::GetLane(hn::BitCast(kFloats, hn::MaxOfLanes(kWords, magnitudes)));
  const float inverse = 127 / largest;
  auto* const bytes = reinterpret_cast<int8_t*>(to + sizeof(RoundedBlock));
  int64_t k = 0;
  Words sums = hn::Zero(kWords);
  for (; k < count && std::isnormal(inverse); k += kLanes) {
    const Words codes =
        hn::NearestInt(hn::Mul(load_first(from + k, std::min(kLanes, count - k)), splat(inverse)));
    const hn::Rebind<int8_t, WordTag> narrow;
    hn::StoreU(hn::DemoteTo(narrow, codes), narrow, bytes + k);
    sums = hn::Add(sums, codes);
  }
  std::fill(bytes + k, bytes + size, int8_t{0});
  const int32_t sum = hn::GetLane(hn::SumOfLanes(kWords, sums));
  const RoundedBlock block{largest / 127, static_cast<float>(sum), code_offset * sum};
  std::memcpy(to, &block, sizeof(block));
}

void round_row(const float* from, const BlockPanels& panels, int32_t code_offset, std::byte* to) {
  constexpr int64_t kUsualBlock = 32;  // Its loops are worth unrolling.
  for (int64_t k = 0; k < panels.depth; k += panels.block, to += rounded_block_bytes(panels)) {
    if (panels.block == kUsualBlock && k + kUsualBlock <= panels.depth) {
      round_block(from + k, kUsualBlock, kUsualBlock, code_offset, to);
    } else {
      round_block(from + k, std::min(panels.block, panels.depth - k), panels.block, code_offset, to);
    }
  }
  stop_point_after_multiply_adds(panels.depth * kPanel);
}

// A word of `codes` is four unsigned bytes below 16, and `quad` is four signed bytes. The sums of their
// products are kept in pairs of 16 bits, which hold those of eight quads.
#if HWY_TARGET == HWY_SCALAR
HWY_INLINE Words add_products(Words sums, Words codes, int32_t quad) {
  for (int shift = 0; shift < 32; shift += 8)
    sums.raw += (codes.raw >> shift & 0xff) * static_cast<int8_t>(quad >> shift);
  return sums;
}

HWY_INLINE Words total_of(Words sums, int16_t weight) { return hn::Mul(sums, hn::Set(kWords, weight)); }
#else
constexpr hn::Repartition<int16_t, WordTag> kHalfWords;

HWY_INLINE Words add_products(Words sums, Words codes, int32_t quad) {
  const auto a = hn::BitCast(kHalfWords, hn::Set(kWords, quad));
  const auto b = hn::BitCast(kHalfWords, codes);
#if HWY_ARCH_X86 && HWY_MAX_BYTES >= 32
#if HWY_MAX_BYTES == 32
  const auto products = _mm256_maddubs_epi16(b.raw, a.raw);
#else
  const auto products = _mm512_maddubs_epi16(b.raw, a.raw);
#endif
  // In place, or GCC computes all the products first, and spills sums to make room for them.
  asm("vpaddw %1, %0, %0" : "+v"(sums.raw) : "v"(products));
  return sums;
#else
  const auto even = hn::Mul(hn::And(b, hn::Set(kHalfWords, 0xff)), hn::ShiftRight<8>(hn::ShiftLeft<8>(a)));
  const auto odd = hn::Mul(hn::ShiftRight<8>(b), hn::ShiftRight<8>(a));
  return hn::BitCast(kWords, hn::Add(hn::BitCast(kHalfWords, sums), hn::Add(even, odd)));
#endif
}

HWY_INLINE Words total_of(Words sums, int16_t weight) {
  Words more = hn::Zero(kWords);
  const Words some = hn::ReorderWidenMulAccumulate(kWords, hn::BitCast(kHalfWords, sums),
                                                   hn::Set(kHalfWords, weight), hn::Zero(kWords), more);
  return hn::RearrangeToOddPlusEven(some, more);
}
#endif

// Adds the products over kDepth elements of a block to `dots`. Codes of 8 bits are taken half at a time.
template <int kBits, int kRows, int kDepth>
HWY_INLINE void add_dots(Rows<const std::byte> a, const std::byte* rows, Words (&dots)[kRows][kTileVectors]) {
  constexpr int kPartBits = std::min(kBits, 4);
  constexpr int kQuadsPerWord = 8 / kBits;
  const Words mask = hn::Set(kWords, 0x01010101 * ((1 << kPartBits) - 1));
  CUELIGHT_UNROLLED(part, kBits / kPartBits) {
    Words sums[kRows][kTileVectors];
    CUELIGHT_UNROLLED(r, kRows) CUELIGHT_UNROLLED(v, kTileVectors) sums[r][v] = hn::Zero(kWords);
#pragma GCC unroll 1
    for (int word = 0; word < kDepth * kBits / 32; ++word) {
      Words words[kTileVectors];
      CUELIGHT_UNROLLED(v, kTileVectors) words[v] = load_words(rows + word * kPanelRowBytes, v);
      CUELIGHT_UNROLLED(own, kQuadsPerWord) {
        const int shift = code_shift(kBits, 4 * own) + part * kPartBits;
        Words codes[kTileVectors];
        CUELIGHT_UNROLLED(v, kTileVectors) codes[v] = hn::And(hn::ShiftRightSame(words[v], shift), mask);
        CUELIGHT_UNROLLED(r, kRows) {
          int32_t quad = 0;
          std::memcpy(&quad, a.data + r * a.stride + 4 * (word * kQuadsPerWord + own), sizeof(quad));
          CUELIGHT_UNROLLED(v, kTileVectors) sums[r][v] = add_products(sums[r][v], codes[v], quad);
        }
      }
    }
    CUELIGHT_UNROLLED(r, kRows) CUELIGHT_UNROLLED(v, kTileVectors) {
      dots[r][v] = hn::Add(dots[r][v], total_of(sums[r][v], 1 << (part * kPartBits)));
    }
  }
}

// The same over `depth` elements, on the instructions for it.
template <int kBits, int kRows>
HWY_INLINE void add_byte_dots_over(Rows<const std::byte> a, const std::byte* rows, int64_t depth,
                                   Words (&dots)[kRows][kTileVectors]) {
  constexpr int kQuadsPerWord = 8 / kBits;
  const Words mask = hn::Set(kWords, static_cast<int32_t>(0x01010101U * ((1U << kBits) - 1)));
#pragma GCC unroll 1
  for (const std::byte* const end = a.data + depth; a.data < end;) {
    CUELIGHT_UNROLLED(own, kQuadsPerWord) {
      Words codes[kTileVectors];
      CUELIGHT_UNROLLED(v, kTileVectors) {
        const auto* words = reinterpret_cast<const int32_t*>(rows) + v * kLanes;
        codes[v] = own == 0 ? load_words(rows, v) : hn::ShiftRightSame(hn::LoadU(kWords, words), own * kBits);
        if constexpr (kBits < 8) codes[v] = hn::And(codes[v], mask);
      }
      CUELIGHT_UNROLLED(r, kRows) {
        int32_t quad = 0;
        std::memcpy(&quad, a.data + r * a.stride + 4 * own, sizeof(quad));
        CUELIGHT_UNROLLED(v, kTileVectors) add_byte_dots(codes[v], hn::Set(kWords, quad), dots[r][v]);
      }
    }
    a.data += 4 * kQuadsPerWord;
    rows += kPanelRowBytes;
  }
}

constexpr int kAnyDepth = 0;  // For tiles on byte dots.

// It leaves the plain sums, of the columns that there are. A block is a whole number of runs of kDepth.
template <int kBits, int kRows, int kDepth>
void multiply_int8_tile(Rows<const std::byte> a, const BlockPanels& layout, const std::byte* block,
                        Rows<float> c, int64_t columns) {
  const BlockPanels panels = layout;
  float sums[kRows][kPanel] = {};
  for (int64_t k = 0; k < panels.depth; k += panels.block) {
    Words dots[kRows][kTileVectors];
    const auto rounded = [&](int row) CUELIGHT_INLINE_LAMBDA {
      return reinterpret_cast<const RoundedBlock*>(a.data + row * a.stride);
    };
    CUELIGHT_UNROLLED(r, kRows)
    CUELIGHT_UNROLLED(v, kTileVectors) dots[r][v] = hn::Set(kWords, rounded(r)->first_dot);
    const Rows<const std::byte> bytes = a.from(0, sizeof(RoundedBlock));
    const std::byte* const rows = block + panels.codes_offset;
    if constexpr (kDepth == kAnyDepth) {
      add_byte_dots_over<kBits, kRows>(bytes, rows, panels.block, dots);
    } else {
      add_dots<kBits, kRows, kDepth>(bytes, rows, dots);
      for (int64_t done = kDepth; done < panels.block; done += kDepth)
        add_dots<kBits, kRows, kDepth>(bytes.from(0, done), rows + done * kBits / 32 * kPanelRowBytes, dots);
    }
    const auto add_scaled = [&](bool has_zeros) CUELIGHT_INLINE_LAMBDA {
      CUELIGHT_UNROLLED(v, kTileVectors) {
        const Floats scales = load_scales(panels, block, v);
        const Floats zeros = has_zeros ? load_zeros(panels, block, v) : splat(0);
        CUELIGHT_UNROLLED(r, kRows) {
          Floats dot = hn::ConvertTo(kFloats, dots[r][v]);
          // Exact, as all three are integers below 2^24.
          if (has_zeros) dot = hn::NegMulAdd(zeros, splat(rounded(r)->sum), dot);
          float* const sum = sums[r] + v * kLanes;
          store(hn::MulAdd(dot, hn::Mul(scales, splat(rounded(r)->scale)), load(sum)), sum);
        }
      }
    };
    panels.zero_points == ZeroPoints::kDefault ? add_scaled(false) : add_scaled(true);
    a.data += rounded_block_bytes(panels);
    block += panels.block_bytes;
  }
  for (int r = 0; r < kRows; ++r) std::copy_n(sums[r], std::min(columns, kPanel), c.from(r, 0).data);
}

using Int8Tile = void (*)(Rows<const std::byte>, const BlockPanels&, const std::byte*, Rows<float>, int64_t);

// By their rows, from 1.
template <int kBits, int kDepth, int... kRow>
std::span<const Int8Tile> int8_tiles(std::integer_sequence<int, kRow...> /*rows*/) {
  static constexpr std::array<Int8Tile, sizeof...(kRow)> kTiles{
      &multiply_int8_tile<kBits, kRow + 1, kDepth>...};
  return kTiles;
}

template <int kBits>
std::span<const Int8Tile> int8_tiles_for(int64_t block) {
  if constexpr (kMayHaveByteDots) {
    if (has_byte_dots())
      return int8_tiles<kBits, kAnyDepth>(std::make_integer_sequence<int, kInt8DotTileRows>());
  }
  constexpr auto kRows = std::make_integer_sequence<int, kInt8TileRows>();
  if constexpr (kBits > 2) {
    if (block == 16) return int8_tiles<kBits, 16>(kRows);
  }
  return int8_tiles<kBits, 32>(kRows);
}

void multiply_rounded(Rows<const float> a, const BlockPanels& panels, const std::byte* packed, Rows<float> c,
                      const Blocking::Block& block, const Epilogue& epilogue, std::byte* scratch) {
  const Rows<const std::byte> rounded{scratch, rounded_row_bytes(panels)};
  const std::byte* panel = packed + block.column / kPanel * panels.panel_bytes;
  constexpr int64_t kFirstBytes = 3072;  // They come while A is rounded.
  for (int64_t at = 0; at < std::min(kFirstBytes, panels.panel_bytes); at += 64)
    __builtin_prefetch(panel + at);
  // A zero point that all blocks share comes off the integer sums.
  const int32_t code_offset =
      (has_byte_dots() ? kByteDotShift : 0) -
      (panels.zero_points == ZeroPoints::kDefault ? static_cast<int32_t>(panels.format->default_zero) : 0);
  for (int64_t row = 0; row < block.rows; ++row)
    round_row(a.from(block.row + row, 0).data, panels, code_offset, scratch + row * rounded.stride);
  const int bits = panels.format->bits;
  const std::span<const Int8Tile> tiles = (bits == 2   ? int8_tiles_for<2>
                                           : bits == 4 ? int8_tiles_for<4>
                                                       : int8_tiles_for<8>)(panels.block);
  const int64_t height = ceil_div(block.rows, ceil_div(block.rows, std::ssize(tiles)));
  const Rows<float> sums = c.from(block.row, block.column);
  for (int64_t column = 0; column < block.columns; column += kPanel, panel += panels.panel_bytes) {
    for (int64_t row = 0; row < block.rows; row += height) {
      tiles[std::min(height, block.rows - row) - 1](rounded.from(row, 0), panels, panel,
                                                    sums.from(row, column), block.columns - column);
    }
    stop_point_after_multiply_adds(block.rows * panels.depth * kPanel);
  }
  apply_epilogue(epilogue.from(block.row, block.column), {sums.data, sums.stride}, sums, block.rows,
                 block.columns);
}

BlockMultiplier plan_rounded(const BlockPanels& panels, int64_t rows) {
  const int64_t block_rows = std::min(rows, kInt8BlockRows);
  // As many slices as a float product has, where that leaves them wide enough.
  int64_t slices = block_product(rows, panels.depth, panels.columns).count();
  // A power of two, so that a few cores end together.
  if (rows <= kInt8TileRows)
    slices = std::min<int64_t>(
        slices, std::bit_floor<uint64_t>(std::max<int64_t>(panels.bytes() / kLeastStreamedBytes, 1)));
  const int64_t across = ceil_div(slices, ceil_div(rows, block_rows));
  const int64_t block_panels =
      std::max(ceil_div(panels.columns, across * kPanel), rows > kInt8BlockRows ? kLeastPanelsOfManyRows : 1);
  return {{rows, panels.columns, block_rows, block_panels * kPanel},
          static_cast<size_t>(block_rows * rounded_row_bytes(panels)),
          multiply_rounded};
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(plan_rounded);

BlockMultiplier int8_block_multiplier(const BlockPanels& panels, int64_t rows) {
  return HWY_DYNAMIC_DISPATCH(plan_rounded)(panels, rows);
}

}  // namespace cuelight::cpu
#endif
