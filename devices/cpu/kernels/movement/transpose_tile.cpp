#include "cuelight/devices/cpu/kernels/movement/transpose_tile.h"

#include <cstring>
#include <utility>

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/movement/transpose_tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// For elements of 4 bytes. Returns how many rows and columns it did, from the first on.
std::pair<int64_t, int64_t> transpose_words([[maybe_unused]] const TransposeTile& tile) {
#if HWY_TARGET == HWY_SCALAR
  return {0, 0};
#else
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int64_t kSide = 4;
  constexpr int64_t kColours = 3;
  constexpr int64_t kWord = sizeof(uint32_t);
  const hn::FixedTag<uint32_t, kSide> tag;
  const hn::Repartition<uint8_t, decltype(tag)> bytes;
  const TransposeTile own = tile;  // Stores through bytes could change anything that is not local.
  // Moving bytes asks nothing of the alignment, which an element merged from smaller ones does not have.
  const auto load = [&](int64_t at) HWY_ATTR {
    return hn::BitCast(tag, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(own.from + at)));
  };
  const auto store = [&](auto vector, int64_t at) HWY_ATTR {
    hn::StoreU(hn::BitCast(bytes, vector), bytes, reinterpret_cast<uint8_t*>(own.to + at));
  };
  const int64_t rows = own.rows / kSide * kSide;
  const int64_t columns = own.columns / kSide * kSide;

  const bool aligned = reinterpret_cast<uintptr_t>(own.to) % kWord == 0;
  if (own.columns == kColours && own.to_stride == kColours * kWord && aligned) {
    for (int64_t at = 0; at < rows * kWord; at += kSide * kWord) {
      hn::StoreInterleaved3(load(at), load(at + own.from_stride), load(at + 2 * own.from_stride), tag,
                            reinterpret_cast<uint32_t*>(own.to + kColours * at));
    }
    return {rows, kColours};
  }
  for (int64_t row = 0; row < rows; row += kSide) {
    for (int64_t column = 0; column < columns; column += kSide) {
      hn::Vec<decltype(tag)> line[kSide];
      for (int n = 0; n < kSide; ++n) line[n] = load((column + n) * own.from_stride + row * kWord);
      const auto low_even = hn::InterleaveLower(tag, line[0], line[2]);
      const auto low_odd = hn::InterleaveLower(tag, line[1], line[3]);
      const auto high_even = hn::InterleaveUpper(tag, line[0], line[2]);
      const auto high_odd = hn::InterleaveUpper(tag, line[1], line[3]);
      line[0] = hn::InterleaveLower(tag, low_even, low_odd);
      line[1] = hn::InterleaveUpper(tag, low_even, low_odd);
      line[2] = hn::InterleaveLower(tag, high_even, high_odd);
      line[3] = hn::InterleaveUpper(tag, high_even, high_odd);
      for (int n = 0; n < kSide; ++n) store(line[n], (row + n) * own.to_stride + column * kWord);
    }
  }
  return {rows, columns};
#endif
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {
namespace {

HWY_EXPORT(transpose_words);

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

}  // namespace

void transpose_tile(const TransposeTile& tile) {
  switch (tile.width) {
    case 1:
      return transpose_elements<1>(tile);
    case 2:
      return transpose_elements<2>(tile);
    case 4: {
      TransposeTile done = tile;
      const auto [rows, columns] = HWY_DYNAMIC_DISPATCH(transpose_words)(tile);
      done.rows = rows;
      transpose_elements<4>(done, 0, columns);
      return transpose_elements<4>(tile, rows);
    }
    case 8:
      return transpose_elements<8>(tile);
    default:
      return transpose_elements<0>(tile);
  }
}

}  // namespace cuelight::cpu
#endif
