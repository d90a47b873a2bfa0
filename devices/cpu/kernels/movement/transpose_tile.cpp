#include "cuelight/devices/cpu/kernels/movement/transpose_tile.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/movement/transpose_tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// Squares of one vector a side. Returns how many rows and columns it did, from the first on.
template <class T>
std::pair<int64_t, int64_t> transpose_squares([[maybe_unused]] const TransposeTile& tile) {
#if HWY_TARGET == HWY_SCALAR
  return {0, 0};
#else
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int64_t kWidth = sizeof(T);
  constexpr int64_t kSide = 16 / kWidth;
  constexpr int64_t kColours = 3;
  const hn::FixedTag<T, kSide> tag;
  const hn::Repartition<uint8_t, decltype(tag)> bytes;
  const TransposeTile own = tile;  // Stores through bytes could change anything that is not local.
  // Moving bytes asks nothing of the alignment, which an element merged from smaller ones does not have.
  const auto load = [&](int64_t at) HWY_ATTR {
    return hn::BitCast(tag, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(own.from + at)));
  };
  const auto store = [&](auto vector, int64_t at) HWY_ATTR {
    hn::StoreU(hn::BitCast(bytes, vector), bytes, reinterpret_cast<uint8_t*>(own.to + at));
  };

  if (own.columns == kColours && own.to_stride == kColours * kWidth &&
      reinterpret_cast<uintptr_t>(own.to) % kWidth == 0) {
    const int64_t rows = own.rows / kSide * kSide;
    for (int64_t at = 0; at < rows * kWidth; at += kSide * kWidth) {
      hn::StoreInterleaved3(load(at), load(at + own.from_stride), load(at + 2 * own.from_stride), tag,
                            reinterpret_cast<T*>(own.to + kColours * at));
    }
    return {rows, kColours};
  }
  if (own.rows == kColours && own.from_stride == kColours * kWidth &&
      reinterpret_cast<uintptr_t>(own.from) % kWidth == 0) {
    const int64_t columns = own.columns / kSide * kSide;
    for (int64_t at = 0; at < columns * kWidth; at += kSide * kWidth) {
      hn::Vec<decltype(tag)> line[kColours];
      hn::LoadInterleaved3(tag, reinterpret_cast<const T*>(own.from + kColours * at), line[0], line[1],
                           line[2]);
      for (int64_t n = 0; n < kColours; ++n) store(line[n], n * own.to_stride + at);
    }
    return {kColours, columns};
  }
  if (own.rows < kSide || own.columns < kSide) return {0, 0};
  // The last square each way may overlap the one before it.
  for (int64_t top = 0; top < own.rows; top += kSide) {
    const int64_t row = std::min(top, own.rows - kSide);
    for (int64_t left = 0; left < own.columns; left += kSide) {
      const int64_t column = std::min(left, own.columns - kSide);
      hn::Vec<decltype(tag)> line[kSide];
      for (int64_t n = 0; n < kSide; ++n) line[n] = load((column + n) * own.from_stride + row * kWidth);
#pragma GCC unroll 4
      for (int round = 0; round < std::countr_zero(uint64_t{kSide}); ++round) {
        hn::Vec<decltype(tag)> mixed[kSide];
        for (int64_t n = 0; n < kSide / 2; ++n) {
          mixed[2 * n] = hn::InterleaveLower(tag, line[n], line[n + kSide / 2]);
          mixed[2 * n + 1] = hn::InterleaveUpper(tag, line[n], line[n + kSide / 2]);
        }
        for (int64_t n = 0; n < kSide; ++n) line[n] = mixed[n];
      }
      for (int64_t n = 0; n < kSide; ++n) store(line[n], (row + n) * own.to_stride + column * kWidth);
    }
  }
  return {own.rows, own.columns};
#endif
}

std::pair<int64_t, int64_t> transpose_vectors(const TransposeTile& tile) {
  if (tile.width == 1) return transpose_squares<uint8_t>(tile);
  return tile.width == 2 ? transpose_squares<uint16_t>(tile) : transpose_squares<uint32_t>(tile);
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {
namespace {

HWY_EXPORT(transpose_vectors);

// The elements from (first_row, first_column) on. A `Width` of 0 stands for any.
template <int64_t Width>
void transpose_elements(TransposeTile tile, int64_t first_row = 0, int64_t first_column = 0) {
  const int64_t width = Width > 0 ? Width : tile.width;
  for (int64_t row = first_row; row < tile.rows && first_column < tile.columns; ++row) {
    for (int64_t column = first_column; column < tile.columns; ++column) {
      std::memcpy(tile.to + row * tile.to_stride + column * width,
                  tile.from + column * tile.from_stride + row * width, width);
    }
  }
}

template <int64_t Width>
void transpose_mostly_in_vectors(const TransposeTile& tile) {
  TransposeTile done = tile;
  const auto [rows, columns] = HWY_DYNAMIC_DISPATCH(transpose_vectors)(tile);
  done.rows = rows;
  transpose_elements<Width>(done, 0, columns);
  transpose_elements<Width>(tile, rows);
}

}  // namespace

void transpose_tile(const TransposeTile& tile) {
  switch (tile.width) {
    case 1:
      return transpose_mostly_in_vectors<1>(tile);
    case 2:
      return transpose_mostly_in_vectors<2>(tile);
    case 4:
      return transpose_mostly_in_vectors<4>(tile);
    case 8:
      return transpose_elements<8>(tile);
    default:
      return transpose_elements<0>(tile);
  }
}

}  // namespace cuelight::cpu
#endif
