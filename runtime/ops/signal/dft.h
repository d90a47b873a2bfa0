#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// What a DFT computes along one axis of its input.
struct DftPlan {
  int64_t axis = 0;
  int64_t length = 0;  // Of the transform. The input is cut or padded with zeros to fit.
  bool is_inverse = false;
  bool is_onesided = false;  // The spectrum, be it the output or the input, lacks its mirrored half.
};
Result<DftPlan> dft_plan(const NodeFacts& node);

// How an STFT cuts its signal.
struct StftFrames {
  int64_t length = 0;
  int64_t step = 0;
};
Result<StftFrames> stft_frames(const NodeFacts& node);

}  // namespace cuelight
