#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

struct GateFunction {
  enum class Kind : uint8_t {
    kRelu,
    kTanh,
    kSigmoid,
    kAffine,
    kLeakyRelu,
    kThresholdedRelu,
    kScaledTanh,
    kHardSigmoid,
    kElu,
    kSoftsign,
    kSoftplus,
  };
  Kind kind = Kind::kTanh;
  float alpha = 0, beta = 0;
};

// A node of RNN, GRU, LSTM or com.microsoft.DynamicQuantizeLSTM.
struct RecurrentLayer {
  enum class Cell : uint8_t { kSimple, kGru, kLstm };
  enum Input : uint8_t { kX, kWeights, kRecurrence, kBias, kLengths, kFirstHidden, kFirstCell, kPeepholes };
  // The further inputs of a quantised layer. Each is followed by its zero points.
  static constexpr size_t kWeightScales = 8, kRecurrenceScales = 10;
  enum Output : uint8_t { kAllHidden, kLastHidden, kLastCell };

  Cell cell = Cell::kSimple;
  int64_t gates = 1;
  int64_t steps = 0, batch = 0, inputs = 0, hidden = 0;
  int64_t directions = 1;
  bool last_runs_backward = false;  // Of the directions.
  bool is_batch_first = false;
  bool is_quantized = false;            // W and R are 8-bit integers, and transposed.
  std::vector<GateFunction> functions;  // ONNX's f, g and h, as far as the cell has them, for each direction.
  std::optional<float> clip;
  bool couples_forget = false;
  bool resets_after_product = false;
};

Result<RecurrentLayer> recurrent_layer(const NodeFacts& node);

}  // namespace cuelight
