#include "cuelight/runtime/ops/transformer/rotary.h"

#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {
namespace {

// A pair's first elements are `kStep` apart, and each has its second `partner` further on.
template <int64_t kStep>
void rotate_pairs(const float* x, const float* cosines, const float* sines, float* __restrict y,
                  int64_t pairs, int64_t partner) {
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const float first = x[pair * kStep];
    const float second = x[pair * kStep + partner];
    y[pair * kStep] = cosines[pair] * first - sines[pair] * second;
    y[pair * kStep + partner] = sines[pair] * first + cosines[pair] * second;
  }
}

void rotate_token(const Rotary& rotary, const Slice& slice, int64_t token, const float* cosines,
                  const float* sines) {
  const Heads& heads = rotary.x;
  const int64_t pairs = rotary.pairs, sample = token / heads.length, row = token % heads.length;
  const bool has_long_tokens = heads.heads * heads.size > kWorkPerStopCheck;
  for (int64_t head = 0; head < heads.heads; ++head) {
    if (has_long_tokens) stop_point(heads.size);
    const float* x = slice.in<float>(0) + heads.offset(sample, head, row);
    float* y = slice.out<float>(0) + heads.offset(sample, head, row);
    if (rotary.is_interleaved) {
      rotate_pairs<2>(x, cosines, sines, y, pairs, 1);
    } else {
      rotate_pairs<1>(x, cosines, sines, y, pairs, pairs);
    }
    std::copy(x + 2 * pairs, x + heads.size, y + 2 * pairs);
  }
}

// Each token's cosines and sines are first collected from the caches' rows at its three positions.
Kernel rotate_by_sections(const Rotary& rotary, const RotarySections& sections, int64_t positions) {
  const int64_t tokens = rotary.x.batch * rotary.x.length, pairs = rotary.pairs;
  const auto body = [=](const Slice& slice, int64_t token) {
    std::array<int64_t, 3> rows{};
    for (int64_t axis = 0; axis < 3; ++axis) {
      rows[axis] = slice.in<int64_t>(rotary.at.positions)[axis * tokens + token];
      if (rows[axis] < 0 || rows[axis] >= positions)
        return slice.fail(fmt::format("position {} is out of range for caches of {}", rows[axis], positions));
    }
    auto* const cosines = reinterpret_cast<float*>(slice.scratch);
    float* const sines = cosines + pairs;
    for_each_index(pairs, [&](int64_t pair) {
      const int64_t at = rows[sections.position_of(pair)] * pairs + pair;
      cosines[pair] = sections.scale * slice.in<float>(rotary.at.cosines)[at];
      sines[pair] = sections.scale * slice.in<float>(rotary.at.sines)[at];
    });
    rotate_token(rotary, slice, token, cosines, sines);
  };
  return over_indices(tokens, kElementsPerSlice / (rotary.x.heads * rotary.x.size), body)
      .with_scratch(2 * pairs * sizeof(float));
}

Result<Kernel> make_rotary(const Binding& binding) {
  CUELIGHT_ASSIGN(const Rotary rotary, rotary_node(binding));
  const bool has_positions = binding.has_input(rotary.at.positions);
  const int64_t positions = binding.input(rotary.at.cosines).shape[0];
  if (rotary.sections) return rotate_by_sections(rotary, *rotary.sections, positions);
  const auto body = [=](const Slice& slice, int64_t begin, int64_t end) {
    const Heads& heads = rotary.x;
    const int64_t pairs = rotary.pairs;
    for (int64_t token = begin; token < end; ++token) {
      const int64_t sample = token / heads.length;
      const int64_t row = token % heads.length;
      int64_t angles = sample * rotary.token_strides[0] + row * rotary.token_strides[1];
      if (has_positions) {
        angles = slice.in<int64_t>(rotary.at.positions)[angles];
        if (rotary.counts_from_one_position && angles >= 0 && angles < positions) angles += row;
        if (angles < (rotary.takes_negative_positions ? -positions : 0) || angles >= positions)
          return slice.fail(fmt::format("position {} is out of range for caches of {}", angles, positions));
        if (angles < 0) angles += positions;
      }
      const float* cosines = slice.in<float>(rotary.at.cosines) + angles * pairs;
      const float* sines = slice.in<float>(rotary.at.sines) + angles * pairs;
      rotate_token(rotary, slice, token, cosines, sines);
    }
  };
  return over_range(rotary.x.batch * rotary.x.length, kElementsPerSlice / (rotary.x.heads * rotary.x.size),
                    body);
}

}  // namespace

void add_rotary_kernels(Kernels& kernels) {
  kernels["RotaryEmbedding"] = make_rotary;
  kernels["com.microsoft.MRotaryEmbedding"] = make_rotary;
  kernels["com.microsoft.RotaryEmbedding"] = make_rotary;
}

}  // namespace cuelight::cpu
