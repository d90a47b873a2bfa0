#pragma once

#include <array>
#include <cmath>

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cpu/kernels/matrix/factor.h"
#include "cuelight/devices/cpu/kernels/matrix/thin_product.h"
#include "cuelight/devices/cpu/kernels/normalization/normalize_rows.h"

// What the fused form and ONNX's operator share: how the work is cut, and the two products around a softmax.

namespace cuelight::cpu {

// A head is one index of the batch axes. Its keys and values come in two parts, of which the first may be
// empty.
struct AttentionSizes {
  int64_t heads, queries, depth, width;
  std::array<int64_t, 2> keys;
  bool has_sink = false;  // Each row of scores has room for one more.

  int64_t all_keys() const { return keys[0] + keys[1]; }
  int64_t score_stride() const { return whole_lines(all_keys() + (has_sink ? 1 : 0)); }
};

// The scale of the scores, as two factors. A power of two goes on the queries, where it changes no digit, so
// that a product overflows only if its scaled score does.
struct ScoreScale {
  float of_queries = 1;
  double of_products = 1;

  static ScoreScale split(double scale);
};

// Float32 weights are held times this, so that the least of them are kept and yet are not subnormal, which
// would slow their product down on many processors.
constexpr float kWeightGain = 0x1p64F;

// Each block of a head's queries packs the keys and values again.
class AttentionBlocks {
 public:
  // Queries whose scores are held at once: whole tiles on every instruction set, and few enough for the
  // cache.
  static constexpr int64_t kScoreRows = 48;

  struct Block {
    int64_t head, first, end;
  };

  explicit AttentionBlocks(const AttentionSizes& sizes);

  int64_t count() const { return heads_ * ceil_div(queries_, block_queries_); }
  int64_t per_slice() const { return per_slice_; }
  Block operator[](int64_t index) const;

 private:
  int64_t heads_, queries_, block_queries_, per_slice_;
};

// One head's keys and values, and the scores of a few queries, in a core's scratch.
template <class T>
class AttentionHead {
 public:
  static size_t scratch_bytes(const AttentionSizes& sizes) {
    int64_t elements = score_rows(sizes) * (sizes.score_stride() + std::max(sizes.depth, sizes.width));
    for (const int64_t keys : sizes.keys) elements += part_elements(sizes, keys);
    return elements * sizeof(T);
  }

  AttentionHead(const AttentionSizes& sizes, std::byte* scratch)
      : sizes_(sizes),
        parts_(reinterpret_cast<T*>(scratch)),
        scores_{parts_ + part_elements(sizes, sizes.keys[0]) + part_elements(sizes, sizes.keys[1]),
                sizes.score_stride()},
        staging_(scores_.data + score_rows(sizes) * scores_.stride) {}

  // The first `count` of a part's keys [depth, count] and values [count, width].
  void pack(size_t part, Strided<const T> keys, Strided<const T> values, int64_t count) {
    T* const to = parts_ + (part == 0 ? 0 : part_elements(sizes_, sizes_.keys[0]));
    keys_[part] = prepare(keys, sizes_.depth, count, to);
    values_[part] =
        prepare(values, count, sizes_.width, to + Factor<T>::packed_elements(sizes_.depth, count));
  }

  // Writes the block's rows of `y`. For some rows at a time, seen(end row) counts the keys that matter, and
  // weigh(scores, first row, rows, that count) turns their products with the queries into weights. It returns
  // the gain that it gave them. That and `query_factor` are 1 for float64.
  template <class Seen, class Weigh>
  void attend(Strided<const T> q, float query_factor, Strided<T> y, const AttentionBlocks::Block& block,
              Seen seen, Weigh weigh) const {
    for (int64_t row = block.first; row < block.end; row += AttentionBlocks::kScoreRows) {
      const int64_t rows = std::min(AttentionBlocks::kScoreRows, block.end - row);
      const int64_t count = seen(row + rows);
      stop_point(rows * count);
      const int64_t early = std::min(count, sizes_.keys[0]);
      Rows<const T> queries = contiguous_rows(q.from(row, 0), rows, sizes_.depth, staging_);
      if (query_factor != 1) {
        rescale(query_factor, queries, {staging_, sizes_.depth}, rows, sizes_.depth);
        queries = {staging_, sizes_.depth};
      }
      keys_[0].times(queries, scores_, rows, sizes_.depth, early, false);
      keys_[1].times(queries, scores_.from(0, early), rows, sizes_.depth, count - early, false);
      const float gain = weigh(scores_, row, rows, count);

      const bool is_direct = y.column_stride == 1;
      const Rows<T> results =
          is_direct ? Rows<T>{y.from(row, 0).data, y.row_stride} : Rows<T>{staging_, sizes_.width};
      sum_values(scores_, results, rows, count);
      if (gain != 1) remove_gain(gain, results, rows, count);
      if (!is_direct) copy_matrix<T>({staging_, sizes_.width}, y.from(row, 0), rows, sizes_.width);
    }
  }

 private:
  // Keys or values. For as few queries as in decoding, they are read where they are.
  struct Side {
    Factor<T> packed;
    std::optional<Strided<const T>> in_place;

    void times(Rows<const T> a, Rows<T> c, int64_t rows, int64_t depth, int64_t columns, bool resume) const {
      if constexpr (Factor<T>::kIsFast) {
        if (in_place) return multiply_thin(a, *in_place, c, {rows, depth, columns}, resume);
      }
      packed.corner_times(a, c, rows, depth, columns, resume);
    }
  };

  Side prepare(Strided<const T> b, int64_t depth, int64_t columns, T* to) const {
    if (Factor<T>::kIsFast && sizes_.queries <= kThinRows && (b.row_stride == 1 || b.column_stride == 1))
      return {.in_place = b};
    return {Factor<T>::pack(b, depth, columns, to)};
  }

  void sum_values(Rows<T> weights, Rows<T> results, int64_t rows, int64_t keys) const {
    const Rows<const T> left{weights.data, weights.stride};
    const int64_t early = std::min(keys, sizes_.keys[0]);
    if (early > 0) values_[0].times(left, results, rows, early, sizes_.width, false);
    values_[1].times(left.from(0, early), results, rows, keys - early, sizes_.width, early > 0);
  }

  // A row that is not finite may have overflowed only by the gain, and is summed again without it.
  void remove_gain(float gain, Rows<T> results, int64_t rows, int64_t keys) const {
    if (rescale(1 / gain, {results.data, results.stride}, results, rows, sizes_.width)) return;
    for (int64_t row = 0; row < rows; ++row) {
      const Rows<T> weights = scores_.from(row, 0), sums = results.from(row, 0);
      if (std::all_of(sums.data, sums.data + sizes_.width, [](T sum) { return std::isfinite(sum); }))
        continue;
      rescale(1 / gain, {weights.data}, weights, 1, keys);
      sum_values(weights, sums, 1, keys);
    }
  }

  static bool rescale(float factor, Rows<const T> from, Rows<T> to, int64_t rows, int64_t columns) {
    if constexpr (Factor<T>::kIsFast) return scale_rows(factor, from, to, rows, columns);
    return true;
  }

  static int64_t score_rows(const AttentionSizes& sizes) {
    return std::min(AttentionBlocks::kScoreRows, sizes.queries);
  }
  static int64_t part_elements(const AttentionSizes& sizes, int64_t keys) {
    return Factor<T>::packed_elements(sizes.depth, keys) + Factor<T>::packed_elements(keys, sizes.width);
  }

  AttentionSizes sizes_;
  T* parts_;
  Rows<T> scores_;
  T* staging_;  // For queries or results whose rows are not contiguous.
  std::array<Side, 2> keys_, values_;
};

}  // namespace cuelight::cpu
