#pragma once

#include "cuelight/devices/cuda/kernels/formula.h"
#include "cuelight/devices/cuda/kernels/walk.h"

namespace cuelight::cuda {

// A formula of inputs that are broadcast. `y` may be an input that is not.
struct Map {
  Formula formula;
  Walk<3> inputs;

  CUELIGHT_HOST_DEVICE int64_t elements() const { return inputs.count(); }

  CUELIGHT_HOST_DEVICE void element(const Operands& operands, int64_t index) const {
    const auto offsets = inputs.at(index);
    const ElementRef refs[] = {{operands.at[0], index},
                               {operands.at[1], offsets.of[0]},
                               {operands.at[2], offsets.of[1]},
                               {operands.at[3], offsets.of[2]}};
    formula.apply(refs);
  }
};

// Several maps in one pass, which keeps all results but the last to itself. Each is still rounded to its
// type, so the bits are those of the maps.
struct Chain {
  static constexpr int kMostLinks = 8;  // GELU by Tanh has as many.
  static constexpr int kMostInputs = kMostOperands - 1;

  struct Source {
    enum class Kind : uint8_t { kAbsent, kInput, kLink };
    Kind kind = Kind::kAbsent;
    uint8_t index = 0;
  };
  struct Link {
    Formula formula;
    Source sources[3];
  };

  int length = 0;
  Link links[kMostLinks];
  Walk<kMostInputs> inputs;

  CUELIGHT_HOST_DEVICE int64_t elements() const { return inputs.count(); }

  CUELIGHT_HOST_DEVICE void element(const Operands& operands, int64_t index) const {
    const auto offsets = inputs.at(index);
    alignas(int64_t) unsigned char results[kMostLinks][sizeof(int64_t)];
    for (int at = 0; at < length; ++at) {
      ElementRef refs[4] = {{results[at], 0}};
      if (at + 1 == length) refs[0] = {operands.at[0], index};
      for (int input = 0; input < 3; ++input) {
        const auto [kind, number] = links[at].sources[input];
        if (kind == Source::Kind::kInput) refs[input + 1] = {operands.at[number + 1], offsets.of[number]};
        if (kind == Source::Kind::kLink) refs[input + 1].data = results[number];
      }
      links[at].formula.apply(refs);
    }
  }
};

}  // namespace cuelight::cuda
