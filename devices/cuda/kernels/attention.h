#pragma once

#include "cuelight/devices/cuda/kernels/rows.h"

namespace cuelight::cuda {

// What attention does between its two products, in place. For float32 scores, and perhaps a mask.
struct WeighScores {
  // It takes `block` rows of each matrix, from row `first` of `height`. A matrix may stack several heads'
  // queries.
  int64_t matrices = 0, height = 0, first = 0, block = 0;
  int64_t queries = 0, keys = 0;
  int64_t first_visible = 0;  // The keys that a head's first query may see. Each next sees one more.
  float scale = 1;
  float softcap = 0;  // Unless positive, there is none.
  bool zeroes_nan = false;
  DType mask_type = DType::kFloat32;
  Walk<1> mask_rows;
  int64_t mask_step = 0;

  CUELIGHT_HOST_DEVICE int64_t rows() const { return matrices * block; }
  CUELIGHT_HOST_DEVICE int64_t row_length() const { return keys; }

  template <class Team>
  CUELIGHT_HOST_DEVICE void row(const Operands& operands, int64_t row, const Team& team) const {
    float* const scores = operands.as<float>(0) + row * keys;
    const int64_t query = row / block * height + first + row % block;  // Among those of all heads.
    const int64_t visible = smaller(keys, first_visible + query % queries);
    const int64_t mask_start = mask_rows.at(query).of[0];
    const auto mask = [&](int64_t key) {
      return operands.at[1] ? load<float>(operands.at[1], mask_type, mask_start + key * mask_step) : 0.F;
    };
    const auto score = [&](int64_t key) {
      if (key >= visible) return -INFINITY;
      float value = scores[key] * scale;
      if (softcap > 0) value = softcap * tanhf(value / softcap);
      return value + (mask_type != DType::kBool ? mask(key) : mask(key) != 0 ? 0 : -INFINITY);
    };
    // As on the CPU, a query that may see no key gives zeros.
    const bool sees_nothing =
        operands.at[1] && largest_over(team, visible, mask) == (mask_type == DType::kBool ? 0 : -INFINITY);
    softmax_over(team, keys, false, score, [&](int64_t key, float weight) {
      scores[key] = sees_nothing || (zeroes_nan && is_nan(weight)) ? 0 : weight;
    });
  }
};

}  // namespace cuelight::cuda
