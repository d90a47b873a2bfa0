#include "cuelight/devices/cpu/kernels/transformer/one_query.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cuelight/devices/cpu/kernels/normalization/normalize_rows.h"
#include "cuelight/runtime/ops/microsoft/key_value_cache.h"
#include "cuelight/runtime/support/round_up.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/transformer/one_query.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/vector_math-inl.h"
#include "cuelight/devices/cpu/kernels/matrix/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

constexpr int kHeadsAtOnce = kHas32Registers ? 4 : 3;
constexpr int kKeysAtOnce = 4;
constexpr int kVectorsAtOnce = 4;
constexpr int64_t kCacheLineFloats = 16;
constexpr float kLowestScore = std::numeric_limits<float>::lowest();

using Scores = float[CacheChunks::kKeys];

// The address may pass the cache's end, so it is an integer.
HWY_INLINE void fetch_ahead(const float* row, int64_t floats) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(row) + floats * sizeof(float)),
                     0, 2);
}

#if HWY_TARGET != HWY_SCALAR
template <class Tag>
HWY_INLINE void store_sum_of_blocks(Tag tag, hn::Vec<Tag> blocks, float* to) {
  if constexpr (hn::MaxLanes(Tag()) > 4) {
    const hn::Half<Tag> half;
    store_sum_of_blocks(half, hn::Add(hn::LowerHalf(half, blocks), hn::UpperHalf(half, blocks)), to);
  } else {
    hn::StoreU(blocks, tag, to);
  }
}
#endif

// The sum of each one's lanes.
HWY_INLINE void store_four_sums(Floats a, Floats b, Floats c, Floats d, float* to) {
#if HWY_TARGET == HWY_SCALAR
  for (const Floats sum : {a, b, c, d}) *to++ = hn::GetLane(sum);
#else
  const auto fold = [](Floats x, Floats y) CUELIGHT_INLINE_LAMBDA {
    return hn::Add(hn::InterleaveLower(kFloats, x, y), hn::InterleaveUpper(kFloats, x, y));
  };
  store_sum_of_blocks(kFloats, fold(fold(a, c), fold(b, d)), to);
#endif
}

// Meanwhile it fetches the values.
template <int kHeads>
HWY_INLINE void score_keys(const KeyChunk& chunk, const float* queries, Scores* scores) {
  const int64_t size = chunk.size;
  for (int64_t first = 0; first < chunk.count; first += kKeysAtOnce) {
    const float* keys[kKeysAtOnce];
    CUELIGHT_UNROLLED(k, kKeysAtOnce) keys[k] = chunk.keys + std::min(first + k, chunk.count - 1) * size;
    for (int64_t at = 0; at < kKeysAtOnce * size; at += kCacheLineFloats)
      fetch_ahead(chunk.values, first * size + at);
    Floats sums[kHeads][kKeysAtOnce];
    CUELIGHT_UNROLLED(h, kHeads) CUELIGHT_UNROLLED(k, kKeysAtOnce) sums[h][k] = splat(0);
    for_each_vector(size, [&](int64_t at, int64_t lanes) CUELIGHT_INLINE_LAMBDA {
      CUELIGHT_UNROLLED(k, kKeysAtOnce) {
        const Floats key = load_first(keys[k] + at, lanes);
        CUELIGHT_UNROLLED(h, kHeads)
        sums[h][k] = hn::MulAdd(load_first(queries + h * size + at, lanes), key, sums[h][k]);
      }
    });
    CUELIGHT_UNROLLED(h, kHeads)
    store_four_sums(sums[h][0], sums[h][1], sums[h][2], sums[h][3], scores[h] + first);
  }
}

// Turns a head's products into weights that add up to kExpGain, so that none is subnormal and slow.
HWY_INLINE ChunkWeight weigh_scores(const KeyChunk& chunk, float* scores) {
  const int64_t count = chunk.count;
  for (int64_t key = 0; key < count; ++key) scores[key] *= chunk.scale;
  if (chunk.softcap > 0) {
    for (int64_t key = 0; key < count; ++key) scores[key] /= chunk.softcap;
    apply_epilogue({.activation = {Activation::Kind::kTanh}}, {scores}, {scores}, 1, count);
    for (int64_t key = 0; key < count; ++key) scores[key] *= chunk.softcap;
  }
  const int64_t padded = round_up(count, kLanes);
  std::fill(scores + count, scores + padded, -INFINITY);
  Floats largest = splat(kLowestScore);
  for (int64_t key = 0; key < padded; key += kLanes) largest = hn::Max(largest, load(scores + key));
  largest = hn::MaxOfLanes(kFloats, largest);
  Floats sums = splat(0);
  for (int64_t key = 0; key < padded; key += kLanes) {
    const Floats power = scaled_exp_of_negative(hn::Sub(load(scores + key), largest));
    store(power, scores + key);
    sums = hn::Add(sums, power);
  }
  const float sum = hn::GetLane(hn::SumOfLanes(kFloats, sums));
  for (int64_t key = 0; key < padded && sum != 0; key += kLanes)
    store(hn::Mul(load(scores + key), splat(kExpGain / sum)), scores + key);
  return {hn::GetLane(largest), sum};
}

// Meanwhile it fetches the next chunk's keys.
template <int kHeads, int kVectors>
HWY_INLINE void sum_values(const KeyChunk& chunk, const Scores* weights, int64_t column, int64_t lanes,
                           Rows<float> to) {
  Floats sums[kHeads][kVectors];
  CUELIGHT_UNROLLED(h, kHeads) CUELIGHT_UNROLLED(v, kVectors) sums[h][v] = splat(0);
  for (int64_t key = 0; key < chunk.count; ++key) {
    CUELIGHT_UNROLLED(v, kVectors) {
      const int64_t at = key * chunk.size + column + v * kLanes;
      if (v * kLanes % kCacheLineFloats == 0) fetch_ahead(chunk.keys, chunk.count * chunk.size + at);
      const Floats value = load_first(chunk.values + at, lanes);
      CUELIGHT_UNROLLED(h, kHeads) sums[h][v] = hn::MulAdd(splat(weights[h][key]), value, sums[h][v]);
    }
  }
  CUELIGHT_UNROLLED(h, kHeads)
  CUELIGHT_UNROLLED(v, kVectors)
  store_first(sums[h][v], to.data + h * to.stride + column + v * kLanes, lanes);
}

template <int kHeads>
void sum_all_values(const KeyChunk& chunk, const Scores* weights, Rows<float> to) {
  int64_t column = 0;
  for (; column + kVectorsAtOnce * kLanes <= chunk.size; column += kVectorsAtOnce * kLanes)
    sum_values<kHeads, kVectorsAtOnce>(chunk, weights, column, kLanes, to);
  for (; column < chunk.size; column += kLanes)
    sum_values<kHeads, 1>(chunk, weights, column, std::min(kLanes, chunk.size - column), to);
}

template <int kHeads = kHeadsAtOnce>
void attend_with_heads(const KeyChunk& chunk, int64_t head, Rows<float> to) {
  if constexpr (kHeads > 1) {
    if (chunk.heads - head < kHeads) return attend_with_heads<kHeads - 1>(chunk, head, to);
  }
  Scores scores[kHeads];
  score_keys<kHeads>(chunk, chunk.queries + head * chunk.size, scores);
  for (int h = 0; h < kHeads; ++h)
    *reinterpret_cast<ChunkWeight*>(to.from(h, chunk.size).data) = weigh_scores(chunk, scores[h]);
  sum_all_values<kHeads>(chunk, scores, to);
  for (int h = 0; h < kHeads; ++h) {
    const Rows<float> mean = to.from(h, 0);
    if (scale_rows(1 / kExpGain, {mean.data}, mean, 1, chunk.size)) continue;
    // It may have overflowed only by the gain.
    scale_rows(1 / kExpGain, {scores[h]}, {scores[h]}, 1, chunk.count);
    sum_all_values<1>(chunk, scores + h, mean);
  }
}

void attend_chunk(const KeyChunk& chunk, Rows<float> to) {
  for (int64_t head = 0; head < chunk.heads; head += kHeadsAtOnce)
    attend_with_heads(chunk, head, to.from(head, 0));
}

void join_means(Rows<const float> chunks, int64_t count, int64_t size, const float* sink, float* to) {
  const auto weight = [&](int64_t chunk) {
    return *reinterpret_cast<const ChunkWeight*>(chunks.from(chunk, size).data);
  };
  float largest = sink ? *sink : kLowestScore;
  for (int64_t chunk = 0; chunk < count; ++chunk) largest = std::max(largest, weight(chunk).largest);
  const auto share = [&](ChunkWeight own) { return own.sum * std::exp(double{own.largest} - largest); };
  double total = sink ? share({*sink, kExpGain}) : 0;
  for (int64_t chunk = 0; chunk < count; ++chunk) total += share(weight(chunk));
  std::fill_n(to, size, 0.F);
  for (int64_t chunk = 0; chunk < count; ++chunk) {
    const Floats factor = splat(static_cast<float>(share(weight(chunk)) / total));
    for_each_vector(size, [&](int64_t at, int64_t lanes) CUELIGHT_INLINE_LAMBDA {
      store_first(
          hn::MulAdd(factor, load_first(chunks.from(chunk, at).data, lanes), load_first(to + at, lanes)),
          to + at, lanes);
    });
  }
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(attend_chunk);
HWY_EXPORT(join_means);

void attend_to_chunk(const KeyChunk& chunk, Rows<float> to) { HWY_DYNAMIC_DISPATCH(attend_chunk)(chunk, to); }

void join_chunks(Rows<const float> chunks, int64_t count, int64_t size, const float* sink, float* to) {
  HWY_DYNAMIC_DISPATCH(join_means)(chunks, count, size, sink, to);
}

}  // namespace cuelight::cpu
#endif
