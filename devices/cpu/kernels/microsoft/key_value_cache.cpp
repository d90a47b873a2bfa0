#include "cuelight/devices/cpu/kernels/microsoft/key_value_cache.h"

#include <cmath>

#include "cuelight/runtime/ops/microsoft/key_value_cache.h"
#include "cuelight/runtime/ops/transformer/attention.h"

namespace cuelight::cpu {
namespace {

// How many of so many tokens a cache holds. A sliding one that is full evicts all that its window can spare.
int64_t resident_rows(const CacheSpans& cache, int64_t tokens) {
  if (cache.sliding_window == 0 || tokens <= cache.past_rows) return tokens;
  return tokens - round_up(tokens - cache.past_rows, cache.past_rows - cache.sliding_window + 1);
}

class SpanFinder {
 public:
  using enum CacheSpans::Input;

  SpanFinder(const Binding& binding, const CacheSpans& cache)
      : cache_(cache),
        has_counts_(binding.has_input(kQueryCounts)),
        has_lengths_(binding.has_input(kLengths)),
        ids_per_sample_(binding.has_input(kPositionIds) ? binding.input(kPositionIds).shape[1] : 0) {}

  void run(const Slice& slice, int64_t sample) const {
    const int64_t tokens = int64_t{slice.in<int32_t>(kLastKeys)[sample]} + 1;
    const int64_t queries = has_counts_ ? slice.in<int32_t>(kQueryCounts)[sample] : cache_.queries;
    if (queries < 0 || queries > cache_.queries)
      return slice.fail(
          fmt::format("query_seqlens holds {}, but there are {} queries", queries, cache_.queries));
    const int64_t least = is_prompt(slice) ? 1 : std::max<int64_t>(queries, 1);
    if (tokens < least || tokens > cache_.most_keys) {
      return slice.fail(fmt::format("seqlens_k holds {}, and must be from {} to {}", tokens - 1, least - 1,
                                    cache_.most_keys - 1));
    }
    const int64_t before = is_prompt(slice) ? 0 : tokens - queries;
    const int64_t earlier = resident_rows(cache_, before);
    const int64_t keys = earlier + tokens - before;
    const int64_t kept = cache_.new_rows > 0 ? earlier : keys;
    if (kept > cache_.past_rows) {
      return slice.fail(fmt::format("seqlens_k holds {}, which needs {} rows of the past, but it has {}",
                                    tokens - 1, kept, cache_.past_rows));
    }
    const int64_t added = std::min(queries, cache_.new_rows);
    slice.out<KeySpan>(0)[sample] = {earlier,
                                     keys,
                                     queries,
                                     kept,
                                     added,
                                     keys - resident_rows(cache_, tokens),
                                     has_lengths_ ? slice.in<int64_t>(kLengths)[1] : 0};
    for_each_index(cache_.queries, [&](int64_t query) {
      slice.out<int64_t>(1)[sample * cache_.queries + query] =
          query < queries ? position_of(slice, sample, before, query) : 0;
    });
  }

 private:
  bool is_prompt(const Slice& slice) const {
    return has_lengths_ ? *slice.in<int64_t>(kLengths) == cache_.queries : cache_.is_prompt != 0;
  }

  int64_t position_of(const Slice& slice, int64_t sample, int64_t before, int64_t query) const {
    if (ids_per_sample_ == 0) return before + query;
    const int64_t* ids = slice.in<int64_t>(kPositionIds);
    // For a prompt ONNX Runtime reads only the first. The rotation refuses one that is out of range.
    if (is_prompt(slice)) return ids[0] < 0 || ids[0] > INT64_MAX - query ? ids[0] : ids[0] + query;
    return ids[sample * ids_per_sample_ + query];
  }

  CacheSpans cache_;
  bool has_counts_, has_lengths_;
  int64_t ids_per_sample_;
};

Result<Kernel> make_cache_spans(const Binding& binding) {
  CUELIGHT_ASSIGN(const CacheSpans cache, cache_spans_of(binding));
  const SpanFinder finder(binding, cache);
  return over_indices(binding.output(0).shape[0], kElementsPerSlice / (cache.queries + 1),
                      [=](const Slice& slice, int64_t sample) { finder.run(slice, sample); });
}

Result<Kernel> make_append_to_cache(const Binding& binding) {
  using enum AppendToCache::Input;
  CUELIGHT_ASSIGN(const Heads added, heads_of(binding, kAdded, "heads"));
  const Heads past = binding.has_input(kPast) ? heads_in(binding.input(kPast).shape, 0) : Heads{};
  const auto width = static_cast<int64_t>(size_of(binding.output(0).dtype));
  const int64_t rows = binding.output(0).shape[2];
  const int64_t row_bytes = added.size * width;
  const bool evicts = binding.attributes().integer("evicts", 0) != 0;
  const auto body = [=](const Slice& slice, int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end;) {
      const int64_t sample = at / rows / added.heads;
      const int64_t head = at / rows % added.heads;
      const KeySpan& span = slice.in<KeySpan>(kSpans)[sample];
      const int64_t kept = std::clamp<int64_t>(span.kept, 0, past.length);
      const int64_t filled = kept + std::clamp<int64_t>(span.added, 0, added.length);
      const int64_t row = at % rows + (evicts ? std::clamp<int64_t>(span.evicted, 0, filled) : 0);
      std::byte* const to = slice.out<std::byte>(0) + at * row_bytes;
      int64_t count = std::min(end - at, rows - at % rows);
      if (row < kept) {
        count = std::min(count, kept - row);
        copy_in_chunks(to, slice.in<std::byte>(kPast) + past.offset(sample, head, row) * width,
                       count * row_bytes);
      } else if (row < filled) {
        count = 1;
        copy_in_chunks(to, slice.in<std::byte>(kAdded) + added.offset(sample, head, row - kept) * width,
                       row_bytes);
      } else {
        std::memset(to, 0, count * row_bytes);
      }
      at += count;
    }
  };
  return over_range(added.batch * added.heads * rows, 4 * kBytesPerSlice / row_bytes, body);
}

Result<Kernel> make_append_in_place(const Binding& binding) {
  using enum AppendToCache::Input;
  CUELIGHT_ASSIGN(const Heads added, heads_of(binding, kAdded, "heads"));
  const auto body = [=](const Slice& slice, int64_t index) {
    const int64_t head = index / added.length, row = index % added.length;
    const KeySpan& span = slice.in<KeySpan>(kSpans)[head / added.heads];
    std::copy_n(slice.in<float>(kAdded) + added.offset(head / added.heads, head % added.heads, row),
                added.size, slice.out<float>(0) + (head * span.rows + span.kept + row) * added.size);
  };
  return over_indices(added.batch * added.heads * added.length, kElementsPerSlice / added.size, body);
}

constexpr int kCacheNibbleZero = 8;

// To [-limit, limit). As in ONNX Runtime, a scale of 0 stands for 1.
int quantize_cached(float value, float scale, float limit) {
  const float scaled = scale == 0 ? value : value * (1 / scale);
  return static_cast<int>(std::nearbyint(std::fmin(std::fmax(scaled, -limit), limit - 1)));
}

Result<Kernel> make_quantize_for_cache(const Binding& binding) {
  const int64_t numbers = binding.input(0).shape[2];
  const int64_t scale_stride = binding.input(1).size() == 1 ? 0 : 1;
  const bool is_paired = numbers_per_element(binding.output(0).dtype) == 2;
  const auto body = [=](const Slice& slice, int64_t index) {
    const auto quantized = [&](int64_t number, float limit) {
      return quantize_cached(slice.in<float>(0)[number], slice.in<float>(1)[number % numbers * scale_stride],
                             limit);
    };
    const auto nibble = [&](int64_t number) {
      return quantized(number, kCacheNibbleZero) + kCacheNibbleZero;
    };
    slice.out<uint8_t>(0)[index] = static_cast<uint8_t>(
        is_paired ? nibble(2 * index) | nibble(2 * index + 1) << 4 : quantized(index, 128));
  };
  return over_indices(binding.output(0).size(), kElementsPerSlice, body);
}

Result<Kernel> make_dequantize_cache(const Binding& binding) {
  const Heads cache = heads_in(binding.output(0).shape, 0);
  const int64_t scale_stride = binding.input(1).size() == 1 ? 0 : 1;
  const bool is_paired = numbers_per_element(binding.input(0).dtype) == 2;
  const auto body = [=](const Slice& slice, int64_t row) {
    const float* scales = slice.in<float>(1) + row / cache.length % cache.heads * cache.size * scale_stride;
    float* const y = slice.out<float>(0) + row * cache.size;
    if (!is_paired) {
      const int8_t* x = slice.in<int8_t>(0) + row * cache.size;
      return for_each_index(cache.size,
                            [=](int64_t i) { y[i] = static_cast<float>(x[i]) * scales[i * scale_stride]; });
    }
    const uint8_t* pairs = slice.in<uint8_t>(0) + row * (cache.size / 2);
    for_each_index(cache.size, [=](int64_t i) {
      const int number = (i % 2 == 0 ? pairs[i / 2] & 15 : pairs[i / 2] >> 4) - kCacheNibbleZero;
      y[i] = static_cast<float>(number) * scales[i * scale_stride];
    });
  };
  return over_indices(cache.batch * cache.heads * cache.length, kElementsPerSlice / cache.size, body);
}

}  // namespace

void add_key_value_cache_kernels(Kernels& kernels) {
  kernels[CacheSpans::kName] = make_cache_spans;
  kernels[AppendToCache::kName] = make_append_to_cache;
  kernels[AppendToCache::kInPlaceName] = make_append_in_place;
  kernels[kQuantizeForCache] = make_quantize_for_cache;
  kernels[kDequantizeCache] = make_dequantize_cache;
}

}  // namespace cuelight::cpu
