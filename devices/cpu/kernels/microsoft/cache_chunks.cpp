#include "cuelight/devices/cpu/kernels/microsoft/cache_chunks.h"

#include "cuelight/devices/cpu/kernels/transformer/fused_attention.h"
#include "cuelight/devices/cpu/kernels/transformer/one_query.h"
#include "cuelight/runtime/ops/microsoft/key_value_cache.h"
#include "cuelight/runtime/ops/transformer/attention.h"

namespace cuelight::cpu {
namespace {

// The keys that a sample's query sees.
struct SeenKeys {
  int64_t first, end;

  int64_t first_chunk() const { return first / CacheChunks::kKeys; }
  int64_t chunks() const { return first < end ? ceil_div(end, CacheChunks::kKeys) - first_chunk() : 0; }
};

SeenKeys keys_seen(const CacheChunks& cache, const KeySpan& span) {
  const int64_t end = span.queries == 0 ? 0
                      : cache.is_causal ? std::min(span.earlier + 1, span.keys)
                                        : span.keys;
  return {std::max<int64_t>(span.earlier + 1 - cache.window, 0), std::min(end, cache.rows)};
}

Result<Kernel> make_attend_to_chunks(const Binding& binding) {
  using enum CacheChunks::Input;
  CUELIGHT_ASSIGN(const CacheChunks cache, cache_chunks_of(binding));
  const int64_t group = cache.heads / cache.key_heads, stride = cache.result_size();
  const int64_t all_key_heads = binding.input(kKeyCache).shape[0] * cache.key_heads;
  const ScoreScale scale = ScoreScale::split(binding.attributes().real("scale", 1));
  const float softcap = binding.attributes().real("softcap", 0);
  // A head's slices share out the chunks that this run has. Each chunk has a result of its own, so the
  // bits do not depend on how many there are.
  constexpr int64_t kWantedSlices = 16;
  const int64_t parts = std::min(ceil_div(kWantedSlices, all_key_heads), cache.chunks());
  const auto run = [=](const Slice& slice) {
    const int64_t head = slice.index / parts, part = slice.index % parts;
    const KeySpan& span = slice.in<KeySpan>(kSpans)[head / cache.key_heads];
    const SeenKeys seen = keys_seen(cache, span);
    const int64_t begin = seen.first_chunk() + seen.chunks() * part / parts;
    const int64_t end = seen.first_chunk() + seen.chunks() * (part + 1) / parts;
    if (begin == end) return;
    auto* const queries = reinterpret_cast<float*>(slice.scratch);
    scale_rows(scale.of_queries, {slice.in<float>(kQueries) + head * group * cache.size}, {queries}, 1,
               group * cache.size);
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      const int64_t first = std::max(chunk * CacheChunks::kKeys, seen.first);
      const int64_t count = std::min((chunk + 1) * CacheChunks::kKeys, seen.end) - first;
      const int64_t start = (head * span.rows_or(cache.rows) + first) * cache.size;
      attend_to_chunk(
          {queries, slice.in<float>(kKeyCache) + start, slice.in<float>(kValueCache) + start, group,
           cache.size, count, static_cast<float>(scale.of_products), softcap},
          {slice.out<float>(0) + (head * group * cache.chunks() + chunk) * stride, cache.chunks() * stride});
      stop_point_after_multiply_adds(2 * count * group * cache.size);
    }
  };
  return Kernel{all_key_heads * parts, group * cache.size * sizeof(float), run};
}

Result<Kernel> make_join_chunks(const Binding& binding) {
  using enum CacheChunks::JoinInput;
  CUELIGHT_ASSIGN(const CacheChunks cache, cache_chunks_of(binding));
  const bool has_sinks = binding.has_input(kHeadSinks);
  const auto body = [=](const Slice& slice, int64_t head) {
    const SeenKeys seen = keys_seen(cache, slice.in<KeySpan>(kJoinedSpans)[head / cache.heads]);
    const int64_t stride = cache.result_size();
    join_chunks({slice.in<float>(kResults) +
                     (head * cache.chunks() + std::min(seen.first_chunk(), cache.chunks())) * stride,
                 stride},
                seen.chunks(), cache.size,
                has_sinks ? slice.in<float>(kHeadSinks) + head % cache.heads : nullptr,
                slice.out<float>(0) + head * cache.size);
  };
  return over_indices(binding.output(0).size() / cache.size, kElementsPerSlice / cache.size / cache.chunks(),
                      body);
}

}  // namespace

void add_cache_chunks_kernels(Kernels& kernels) {
  kernels[CacheChunks::kName] = make_attend_to_chunks;
  kernels[CacheChunks::kJoinName] = make_join_chunks;
}

}  // namespace cuelight::cpu
