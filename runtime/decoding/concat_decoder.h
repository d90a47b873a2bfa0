#pragma once

#include "cuelight/runtime/compiler/target.h"
#include "cuelight/runtime/decoding/in_place_plan.h"
#include "cuelight/runtime/decoding/length_analysis.h"

// The InPlacePlan for one token of a model that joins each past to the new keys or values with a Concat, and
// spells its attention out. It holds for one set of the other inputs' shapes.

namespace cuelight {

// Of every Concat along the third axis of an input, whose result is an output.
std::vector<StatePorts> find_concat_caches(const Graph& graph);

// A run's inputs, apart from their length.
struct TokenShapes {
  // Empty unless they look like one token after some others. The pasts have four axes, and as many rows.
  static std::optional<TokenShapes> of(const Graph& graph, std::span<const StatePorts> caches,
                                       const Feeds& feeds);

  int64_t past_rows = 0;
  std::vector<uint32_t> masks;  // The inputs whose last axis has one more than that.
  std::string key;              // Equal for all lengths.
};

class ConcatDecoder {
 public:
  // Empty unless the length reaches the run only through attentions that fuse, and data of fixed sizes.
  static Result<std::optional<ConcatDecoder>> of(const Plan& plan, std::span<const StatePorts> caches,
                                                 const Feeds& feeds, const TokenShapes& shapes,
                                                 const Target& target);

  const InPlacePlan& in_place() const { return in_place_; }
  // Empty where the model's own nodes would do anything else at this length, or fail.
  std::optional<RunLengths> lengths_for(const Feeds& feeds, const TokenShapes& shapes,
                                        const Evaluate& evaluate) const;

 private:
  class Rewriter;
  struct GivenValue {
    ValueId kind;
    bool is_mask;
  };

  ConcatDecoder(LengthAnalysis analysis, Rounding rounding)
      : analysis_(std::move(analysis)), rounding_(rounding) {}

  LengthAnalysis analysis_;
  Rounding rounding_;
  std::vector<GivenValue> given_;
  InPlacePlan in_place_;
};

}  // namespace cuelight
