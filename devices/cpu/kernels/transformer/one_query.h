#pragma once

#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"

// Attention for the heads of one query that share their keys and values, which are read once for all of them.

namespace cuelight::cpu {

// What follows the weighted mean of a head's values.
struct ChunkWeight {
  float largest;  // Of the scores.
  float sum;      // Of exp(score - largest), times a constant.
};

struct KeyChunk {
  const float* queries;        // [heads, size]
  const float *keys, *values;  // [count, size]
  int64_t heads, size, count;  // The last is from 1 to CacheChunks::kKeys.
  float scale, softcap;
};

// Each head's row of `to` gets its mean and then a ChunkWeight.
void attend_to_chunk(const KeyChunk& chunk, Rows<float> to);
// The mean over all of a head's chunks. `sink` may be null.
void join_chunks(Rows<const float> chunks, int64_t count, int64_t size, const float* sink, float* to);

}  // namespace cuelight::cpu
