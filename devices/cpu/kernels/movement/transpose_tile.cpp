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

#if HWY_TARGET != HWY_SCALAR
namespace hn = hwy::HWY_NAMESPACE;

// Moving bytes asks nothing of the alignment, which an element merged from smaller ones does not have.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_bytes(Tag tag, const std::byte* from) {
  return hn::BitCast(tag, hn::LoadU(hn::Repartition<uint8_t, Tag>(), reinterpret_cast<const uint8_t*>(from)));
}
template <class V>
HWY_INLINE void store_bytes(V vector, std::byte* to) {
  const hn::Repartition<uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::BitCast(bytes, vector), bytes, reinterpret_cast<uint8_t*>(to));
}

// In squares of one vector a side. Returns whether the tile is large enough.
template <class T, int64_t kSide>
bool transpose_squares(const TransposeTile& tile) {
  constexpr int64_t kWidth = sizeof(T);
  if (std::min(tile.rows, tile.columns) < kSide) return false;
  const hn::FixedTag<T, kSide> tag;
  const TransposeTile own = tile;  // Stores through bytes could change anything that is not local.
  // The last square each way may overlap the one before it.
  for (int64_t top = 0; top < own.rows; top += kSide) {
    const int64_t row = std::min(top, own.rows - kSide);
    for (int64_t left = 0; left < own.columns; left += kSide) {
      const int64_t column = std::min(left, own.columns - kSide);
      hn::Vec<decltype(tag)> line[kSide];
      const std::byte* from = own.from + column * own.from_stride + row * kWidth;
#pragma GCC unroll 16
      for (int64_t n = 0; n < kSide; ++n, from += own.from_stride) line[n] = load_bytes(tag, from);
#pragma GCC unroll 4
      for (int round = 0; round < std::countr_zero(uint64_t{kSide}); ++round) {
        hn::Vec<decltype(tag)> mixed[kSide];
#pragma GCC unroll 8
        for (int64_t n = 0; n < kSide / 2; ++n) {
          if constexpr (kSide * kWidth <= 16) {
            mixed[2 * n] = hn::InterleaveLower(tag, line[n], line[n + kSide / 2]);
            mixed[2 * n + 1] = hn::InterleaveUpper(tag, line[n], line[n + kSide / 2]);
          } else {  // Those interleave only within 16 bytes.
            mixed[n] = hn::ConcatEven(tag, line[2 * n + 1], line[2 * n]);
            mixed[n + kSide / 2] = hn::ConcatOdd(tag, line[2 * n + 1], line[2 * n]);
          }
        }
#pragma GCC unroll 16
        for (int64_t n = 0; n < kSide; ++n) line[n] = mixed[n];
      }
      std::byte* to = own.to + row * own.to_stride + column * kWidth;
#pragma GCC unroll 16
      for (int64_t n = 0; n < kSide; ++n, to += own.to_stride) store_bytes(line[n], to);
    }
  }
  return true;
}

// For a few planes, such as colours, that are dense on the side where they are interleaved. Returns how many
// rows and columns it did.
template <class T, size_t... kPlane>
std::pair<int64_t, int64_t> transpose_planes(const TransposeTile& tile, std::index_sequence<kPlane...>) {
  constexpr int64_t kWidth = sizeof(T);
  constexpr int64_t kSide = 16 / kWidth;
  constexpr int64_t kPlanes = sizeof...(kPlane);
  const hn::FixedTag<T, kSide> tag;
  const TransposeTile own = tile;
  hn::Vec<decltype(tag)> line[kPlanes];
  if (own.columns == kPlanes && own.to_stride == kPlanes * kWidth &&
      reinterpret_cast<uintptr_t>(own.to) % kWidth == 0) {
    const int64_t rows = own.rows / kSide * kSide;
    for (int64_t at = 0; at < rows * kWidth; at += kSide * kWidth) {
      for (int64_t n = 0; n < kPlanes; ++n) line[n] = load_bytes(tag, own.from + n * own.from_stride + at);
      auto* to = reinterpret_cast<T*>(own.to + kPlanes * at);
      if constexpr (kPlanes == 2) hn::StoreInterleaved2(line[kPlane]..., tag, to);
      if constexpr (kPlanes == 3) hn::StoreInterleaved3(line[kPlane]..., tag, to);
      if constexpr (kPlanes == 4) hn::StoreInterleaved4(line[kPlane]..., tag, to);
    }
    return {rows, kPlanes};
  }
  if (own.rows == kPlanes && own.from_stride == kPlanes * kWidth &&
      reinterpret_cast<uintptr_t>(own.from) % kWidth == 0) {
    const int64_t columns = own.columns / kSide * kSide;
    for (int64_t at = 0; at < columns * kWidth; at += kSide * kWidth) {
      const auto* from = reinterpret_cast<const T*>(own.from + kPlanes * at);
      if constexpr (kPlanes == 2) hn::LoadInterleaved2(tag, from, line[kPlane]...);
      if constexpr (kPlanes == 3) hn::LoadInterleaved3(tag, from, line[kPlane]...);
      if constexpr (kPlanes == 4) hn::LoadInterleaved4(tag, from, line[kPlane]...);
      for (int64_t n = 0; n < kPlanes; ++n) store_bytes(line[n], own.to + n * own.to_stride + at);
    }
    return {kPlanes, columns};
  }
  return {0, 0};
}
#endif

// Returns how many rows and columns it did, from the first on.
template <class T>
std::pair<int64_t, int64_t> transpose_lanes([[maybe_unused]] const TransposeTile& tile) {
#if HWY_TARGET == HWY_SCALAR
  return {0, 0};
#else
  constexpr int64_t kWidth = sizeof(T);
  constexpr int64_t kSide = 16 / kWidth;
  // A square of whole vectors of small elements would not fit the registers.
  constexpr int64_t kWidest = kWidth < 4 ? kSide : hn::MaxLanes(hn::ScalableTag<T>());
  constexpr int64_t kNarrowest = kWidth < 4 ? kSide / 2 : kSide;
  // Rows that are whole pages apart evict each other, so few are written at a time.
  constexpr int64_t kPage = 4096;
  const bool may_be_wide = tile.to_stride % kPage != 0 || tile.from_stride % kPage == 0;
  const bool is_done = (may_be_wide && (transpose_squares<T, kWidest>(tile) ||
                                        transpose_squares<T, std::max(kWidest / 2, kSide)>(tile))) ||
                       transpose_squares<T, kSide>(tile) || transpose_squares<T, kNarrowest>(tile);
  if (is_done) return {tile.rows, tile.columns};
  const int64_t planes = std::min(tile.rows, tile.columns);
  if (planes == 2) return transpose_planes<T>(tile, std::make_index_sequence<2>());
  if (planes == 3) return transpose_planes<T>(tile, std::make_index_sequence<3>());
  return transpose_planes<T>(tile, std::make_index_sequence<4>());
#endif
}

std::pair<int64_t, int64_t> transpose_vectors(const TransposeTile& tile) {
  if (tile.width == 1) return transpose_lanes<uint8_t>(tile);
  if (tile.width == 2) return transpose_lanes<uint16_t>(tile);
  return tile.width == 4 ? transpose_lanes<uint32_t>(tile) : transpose_lanes<uint64_t>(tile);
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
#pragma GCC unroll 4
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
      return transpose_mostly_in_vectors<8>(tile);
    default:
      return transpose_elements<0>(tile);
  }
}

}  // namespace cuelight::cpu
#endif
