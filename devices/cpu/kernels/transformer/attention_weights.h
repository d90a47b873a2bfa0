#pragma once

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/normalization/lanes.h"
#include "cuelight/devices/cpu/kernels/transformer/fused_attention.h"
#include "cuelight/runtime/ops/transformer/attention.h"

namespace cuelight::cpu {

// What the Attention operator does between its two products, for one head.
template <class T>
struct AttentionWeights {
  using Stage = AttentionNode::Stage;

  const AttentionNode& node;
  T scale;               // The part that the queries have not had.
  int64_t open_keys;     // Those after them are padding.
  int64_t earlier_keys;  // Those before the first query's own, for is_causal. It may be negative.
  std::optional<DType> mask_type;
  const std::byte* mask;  // The head's.
  T* scores_output;       // The head's, or null.
  int64_t open_queries;   // Those after them see nothing.
  const T* sink;          // The head's, or null.
  bool shows_hidden_as_zero;

  // The keys that the queries before `end` may see, as far as their position tells.
  int64_t visible(int64_t end) const {
    return node.is_causal ? std::clamp<int64_t>(earlier_keys + end, 0, open_keys) : open_keys;
  }
  // The keys before a query's window.
  int64_t passed(int64_t query) const {
    return std::clamp<int64_t>(std::max<int64_t>(earlier_keys + query + 1, 0) - node.window, 0, open_keys);
  }
  // Those whose scores must be computed.
  int64_t needed(int64_t end) const { return scores_output ? node.all_keys() : visible(end); }

  // Returns the gain of the weights.
  float operator()(Rows<T> scores, int64_t first, int64_t rows, int64_t keys) const {
    // In the common case the softmax scales and adds the mask, as it first reads each score.
    const bool adds_floats = mask_type == DType::kFloat32;
    const bool defers = std::is_same_v<T, float> && !scores_output && !(node.softcap > 0) && scale > 0 &&
                        !sink && (!mask_type || mask_type == DType::kBool || adds_floats);
    for (int64_t row = 0; row < rows; ++row) {
      T* const values = scores.from(row, 0).data;
      stop_point(keys);
      const std::pair seen = seen_by(first + row);
      if (!defers) scale_and_cap(values, first + row, keys);
      if (mask_type && !(defers && adds_floats)) apply_mask(values, first + row, seen.second);
      const auto hide = [&](T score) {
        std::fill(values, values + seen.first, score);
        std::fill(values + seen.second, values + keys, score);
      };
      if (scores_output) {
        hide(shows_hidden_as_zero ? 0 : kHidden);
        show(Stage::kMasked, values, first + row);
      }
      hide(kHidden);
      if (sink) values[keys] = *sink;
    }
    const int64_t columns = keys + (sink ? 1 : 0);
    const float gain = std::is_same_v<T, float> && !scores_output ? kWeightGain : 1;
    if constexpr (std::is_same_v<T, float>) {
      Softmax softmax{.scale = defers ? scale : 1, .gain = gain};
      if (defers && adds_floats) softmax.mask = mask_matrix<float>().from(first, 0);
      softmax_rows(softmax, {scores.data, scores.stride}, scores, rows, columns);
    }
    for (int64_t row = 0; row < rows; ++row) {
      T* const values = scores.from(row, 0).data;
      stop_point(keys);
      if constexpr (std::is_same_v<T, double>) softmax_of({std::span(values, values + columns)}, false);
      // Its weights are 0 / 0, and a NaN in a row of padding would reach all rows in the next layer.
      if (keys > 0 && std::isnan(values[0]) && sees_nothing(first + row)) std::fill_n(values, keys, T{0});
      show(Stage::kWeights, values, first + row);
    }
    return gain;
  }

 private:
  static constexpr T kHidden = -std::numeric_limits<T>::infinity();

  // The first and the end of the keys that a query may see, as far as its position tells.
  std::pair<int64_t, int64_t> seen_by(int64_t query) const {
    const int64_t end = query < open_queries ? visible(query + 1) : 0;
    return {std::min(passed(query), end), end};
  }

  template <class Element>
  Strided<const Element> mask_matrix() const {
    return {reinterpret_cast<const Element*>(mask), node.mask_strides[2], node.mask_strides[3]};
  }

  void show(Stage stage, const T* values, int64_t query) const {
    if (scores_output && stage == node.scores_stage)
      std::copy_n(values, node.all_keys(), scores_output + query * node.all_keys());
  }

  void scale_and_cap(T* values, int64_t query, int64_t keys) const {
    const auto each = [&](auto function) {
      for_each_index(keys, [=](int64_t key) { values[key] = function(values[key]); });
    };
    each([factor = scale](T value) { return value * factor; });
    show(Stage::kScaled, values, query);
    if (const T cap = node.softcap; cap > 0) {
      each([=](T value) { return value / cap; });
      if constexpr (std::is_same_v<T, float>) {
        apply_epilogue({.activation = {Activation::Kind::kTanh}}, {values}, {values}, 1, keys);
      } else {
        each([](T value) { return std::tanh(value); });
      }
      each([=](T value) { return value * cap; });
    }
    show(Stage::kCapped, values, query);
  }

  void apply_mask(T* values, int64_t query, int64_t keys) const {
    if (mask_type != DType::kBool) {
      return visit_number(*mask_type, [&]<class Element>(Element) {
        const Strided<const Element> added = mask_matrix<Element>();
        for (int64_t key = 0; key < keys; ++key) values[key] += static_cast<T>(added.at(query, key));
      });
    }
    const Strided<const uint8_t> allowed = mask_matrix<uint8_t>().from(query, 0);
    if (allowed.column_stride == 0) {
      if (keys > 0 && !*allowed.data) std::fill_n(values, keys, kHidden);
      return;
    }
    // Choosing the addend rather than the sum lets the compiler use vectors.
    std::transform(values, values + keys, allowed.data, values,
                   [](T value, uint8_t is_allowed) { return value + (is_allowed ? T{0} : kHidden); });
  }

  bool sees_nothing(int64_t query) const {
    const std::pair seen = seen_by(query);
    const auto hides_all = [&]<class Element>(Element hidden) {
      for (int64_t key = seen.first; key < seen.second; ++key) {
        if (mask_matrix<Element>().at(query, key) != hidden) return false;
      }
      return true;
    };
    if (mask_type == DType::kBool) return hides_all(uint8_t{0});
    if (mask_type == DType::kFloat32) return hides_all(static_cast<float>(kHidden));
    return mask_type == DType::kFloat64 ? hides_all(static_cast<double>(kHidden)) : seen.first == seen.second;
  }
};

}  // namespace cuelight::cpu
