#include "cuelight/devices/cpu/kernels/matrix/block_gemm.h"

#include <algorithm>

#include "cuelight/devices/cpu/stop.h"
#include "cuelight/runtime/support/round_up.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/matrix/block_gemm.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/matrix/block_panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// Up to this many rows are multiplied as the weights are widened, which then never reach memory.
constexpr int kThinRows = 4;
// A 16-bit float takes one instruction to widen, so several whole tiles may each do that again.
constexpr int kHalfTileRows = kHas32Registers ? 8 : HWY_NATIVE_FMA ? 6 : 4;
constexpr int kThinRowsOfHalves = HWY_NATIVE_FMA ? 24 : kHalfTileRows;
// For more rows, up to this much of a panel is widened at once. It is a whole number of blocks.
constexpr int64_t kWidenedDepth = 512;

// Gives the level of the code in the lowest bits of each word.
template <int kBits, bool kHasLevels>
class LevelReader {
 public:
  explicit LevelReader(const WeightFormat& format) {
    for (size_t code = 0; code < levels_.size(); ++code)
      levels_[code] = kHasLevels ? (*format.levels)[code] : static_cast<float>(code & kMask);
  }

  HWY_INLINE Floats operator()(Words words) const {
    // x86's permutations ignore the higher bits, so they need no mask.
#if HWY_ARCH_X86 && HWY_MAX_BYTES == 64
    // The form without a mask makes GCC 12 warn of its own header.
    if constexpr (kBits <= 4)
      return {_mm512_maskz_permutexvar_ps(0xffff, words.raw, load(levels_.data()).raw)};
#elif HWY_ARCH_X86 && HWY_MAX_BYTES == 32
    if constexpr (kHasLevels) {
      return {_mm256_blendv_ps(_mm256_permutevar8x32_ps(load(levels_.data()).raw, words.raw),
                               _mm256_permutevar8x32_ps(load(levels_.data() + 8).raw, words.raw),
                               hn::BitCast(kFloats, hn::ShiftLeft<28>(words)).raw)};
    }
#endif
    const Words codes = hn::And(words, hn::Set(kWords, kMask));
    if constexpr (kHasLevels) return hn::GatherIndex(kFloats, levels_.data(), codes);
    return hn::ConvertTo(kFloats, codes);
  }

 private:
  static constexpr int kMask = (1 << kBits) - 1;

  std::array<float, 16> levels_{};
};

template <class Half, class Use>
HWY_INLINE void widen_halves(const std::byte* rows, int64_t depth, Use use) {
  for (int64_t k = 0; k < depth; ++k, rows += kPanel * sizeof(Half)) {
    CUELIGHT_UNROLLED(v, kTileVectors) use(k, v, load_halves<Half>(rows, v));
  }
}

// Widens the rows [0, depth) of kPanels neighbouring panels, from a block on. For each vector it calls
// use(row, vector, weights), where the vectors are counted across the panels.
template <int kBits, bool kHasLevels, int kPanels, class Use>
HWY_INLINE void widen_rows(const BlockPanels panels, const std::byte* block, int64_t depth,
                           Use use) requires(kBits < 16) {
  constexpr int kVectors = kPanels * kTileVectors;
  constexpr int kCodesPerWord = 32 / kBits;
  const LevelReader<kBits, kHasLevels> level_of(*panels.format);
  for (int64_t k = 0; k < depth; block += panels.block_bytes) {
    Floats scales[kVectors];
    Floats zeros[kVectors];
    CUELIGHT_UNROLLED(v, kVectors) {
      scales[v] = load_scales(panels, block + v / kTileVectors * panels.panel_bytes, v % kTileVectors);
      zeros[v] = load_zeros(panels, block + v / kTileVectors * panels.panel_bytes, v % kTileVectors);
    }
    const std::byte* row = block + panels.codes_offset;
    for (const int64_t end = std::min(k + panels.block, depth); k < end;
         k += kCodesPerWord, row += kPanelRowBytes) {
      Words words[kVectors];
      CUELIGHT_UNROLLED(v, kVectors) {
        words[v] = load_words(row + v / kTileVectors * panels.panel_bytes, v % kTileVectors);
      }
      CUELIGHT_UNROLLED(index, kCodesPerWord) {
        if (k + index >= end) [[unlikely]]
          return;
        CUELIGHT_UNROLLED(v, kVectors) {
          const Floats level = level_of(hn::ShiftRightSame(words[v], code_shift(kBits, index)));
          use(k + index, v, hn::Mul(hn::Sub(level, zeros[v]), scales[v]));
        }
      }
    }
  }
}

template <int kBits, bool kHasLevels, int kPanels, class Use>
HWY_INLINE void widen_rows(const BlockPanels panels, const std::byte* rows, int64_t depth,
                           Use use) requires(kBits == 16 && kPanels == 1) {
  if (panels.format->exponent_bits == 8) return widen_halves<hwy::bfloat16_t>(rows, depth, use);
  widen_halves<hwy::float16_t>(rows, depth, use);
}

// Into the layout of pack_panels().
template <int kBits, bool kHasLevels>
void widen_panel(const BlockPanels& panels, const std::byte* block, int64_t depth, int64_t columns,
                 float* to) {
  const int64_t width = round_up(columns, kLanes);
  widen_rows<kBits, kHasLevels, 1>(panels, block, depth,
                                   [=](int64_t k, int v, Floats weights) CUELIGHT_INLINE_LAMBDA {
                                     if (v * kLanes < width) store(weights, to + k * width + v * kLanes);
                                   });
}

// It leaves the plain sums, of the columns that there are.
template <int kBits, bool kHasLevels, int kRows, int kPanels>
void multiply_thin(Rows<const float> a, const BlockPanels& panels, const std::byte* panel, Rows<float> c,
                   int64_t columns) {
  constexpr int kVectors = kPanels * kTileVectors;
  Floats sums[kRows][kVectors];
  CUELIGHT_UNROLLED(r, kRows) CUELIGHT_UNROLLED(v, kVectors) sums[r][v] = hn::Zero(kFloats);
  widen_rows<kBits, kHasLevels, kPanels>(
      panels, panel, panels.depth, [&](int64_t k, int v, Floats weights) CUELIGHT_INLINE_LAMBDA {
        CUELIGHT_UNROLLED(r, kRows)
        sums[r][v] = hn::MulAdd(splat(a.data[r * a.stride + k]), weights, sums[r][v]);
      });
  float lanes[kRows][kVectors * kLanes];
  CUELIGHT_UNROLLED(r, kRows) CUELIGHT_UNROLLED(v, kVectors) store(sums[r][v], lanes[r] + v * kLanes);
  for (int r = 0; r < kRows; ++r)
    std::copy_n(lanes[r], std::min(columns, kVectors * kLanes), c.from(r, 0).data);
}

template <int kBits, bool kHasLevels, int... kRow>
constexpr auto thin_tiles(std::integer_sequence<int, kRow...> /*rows*/) {
  return std::array{&multiply_thin<kBits, kHasLevels, kRow + 1, 1>...};
}

template <int kBits, bool kHasLevels>
void multiply_in_format(Rows<const float> a, const BlockPanels& panels, const std::byte* packed,
                        Rows<float> c, int64_t rows, int64_t columns, const Epilogue& epilogue,
                        float* scratch) {
  const auto panel_at = [&](int64_t column) { return packed + column / kPanel * panels.panel_bytes; };
  if (rows > (kBits == 16 ? kThinRowsOfHalves : kThinRows)) {
    const int64_t pass =
        round_up(ceil_div(panels.depth, ceil_div(panels.depth, kWidenedDepth)), panels.block);
    const auto piece_at = [&](int64_t k, int64_t column) {
      return panel_at(column) + k / panels.block * panels.block_bytes;
    };
    for (int64_t k = 0; k < panels.depth; k += pass) {
      const int64_t depth = std::min(pass, panels.depth - k);
      const bool is_last = k + depth == panels.depth;
      for (int64_t column = 0; column < columns; column += kPanel) {
        const int64_t count = std::min(kPanel, columns - column);
        widen_panel<kBits, kHasLevels>(panels, piece_at(k, column), depth, count, scratch);
        const std::byte* next = column + kPanel < columns ? piece_at(k, column + kPanel)
                                : is_last                 ? panel_at(column + kPanel)
                                                          : piece_at(k + depth, 0);
        multiply(a.from(0, k), scratch, c.from(0, column), rows, depth, count,
                 is_last ? epilogue.from(0, column) : Epilogue{}, k > 0, next);
      }
    }
    return;
  }
  constexpr int kMostRows = kBits == 16 ? kHalfTileRows : kThinRows;
  static constexpr auto kByRows = thin_tiles<kBits, kHasLevels>(std::make_integer_sequence<int, kMostRows>());
  const int64_t height = ceil_div(rows, ceil_div(rows, kMostRows));
  for (int64_t column = 0; column < columns; column += kPanel) {
    for (int64_t row = 0; row < rows; row += height) {
      kByRows[std::min(height, rows - row) - 1](a.from(row, 0), panels, panel_at(column), c.from(row, column),
                                                columns - column);
      stop_point_after_multiply_adds(kMostRows * panels.depth * kPanel);
    }
  }
  apply_epilogue(epilogue, {c.data, c.stride}, c, rows, columns);
}

void multiply_widened(Rows<const float> a, const BlockPanels& panels, const std::byte* packed, Rows<float> c,
                      const Blocking::Block& block, const Epilogue& epilogue, std::byte* scratch) {
  const WeightFormat& format = *panels.format;
  const auto run = format.levels      ? multiply_in_format<4, true>
                   : format.bits == 2 ? multiply_in_format<2, false>
                   : format.bits == 4 ? multiply_in_format<4, false>
                   : format.bits == 8 ? multiply_in_format<8, false>
                                      : multiply_in_format<16, false>;
  run(a.from(block.row, 0), panels, packed + block.column / kPanel * panels.panel_bytes,
      c.from(block.row, block.column), block.rows, block.columns, epilogue.from(block.row, block.column),
      reinterpret_cast<float*>(scratch));
}

BlockMultiplier plan_widened(const BlockPanels& panels, int64_t rows) {
  return {block_widened_product(rows, panels.depth, panels.columns), kWidenedDepth * kPanelRowBytes,
          multiply_widened};
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(plan_widened);

BlockMultiplier float_block_multiplier(const BlockPanels& panels, int64_t rows) {
  return HWY_DYNAMIC_DISPATCH(plan_widened)(panels, rows);
}

}  // namespace cuelight::cpu
#endif
