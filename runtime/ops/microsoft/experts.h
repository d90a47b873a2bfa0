#pragma once

#include "cuelight/runtime/ops/rule.h"

// The operators that MoE and QMoE expand to. A route is a token with one of the experts chosen for it.

namespace cuelight {

// Gives the "k" experts of each token, and their weights. Both are [tokens, k].
struct ChooseExperts {
  static constexpr std::string_view kName = "cuelight.ChooseExperts";
  // Without kWeights, the weights are a softmax of the logits: of the chosen ones if it "normalizes".
  enum Input : uint8_t { kLogits, kWeights };
};

// Neighbouring routes of one expert. It is a row of an int64 tensor, in which spare rows have no routes.
struct ExpertTile {
  static constexpr int64_t kColumns = 3;
  static constexpr int64_t kMostRoutes = 96;

  int64_t expert, first, routes;
};
static_assert(sizeof(ExpertTile) == ExpertTile::kColumns * sizeof(int64_t));

// Sorts the routes by their expert, of "experts", so that an expert's weights are read once for many tokens.
struct SortRoutes {
  static constexpr std::string_view kName = "cuelight.SortRoutes";
  // The token of each sorted route; where each route went, as [tokens, k]; and the tiles.
  enum Output : uint8_t { kTokens, kPlaces, kTiles };
};

// Multiplies each sorted route by the transpose of its expert's [columns, depth] weights.
struct ExpertProduct {
  static constexpr std::string_view kName = "cuelight.ExpertProduct";
  enum Input : uint8_t { kRoutes, kTiles, kWeights, kBias, kScales, kZeros };

  int64_t columns = 0, depth = 0;
  int64_t tile_routes = 0;  // At most.
  int64_t bits = 0;         // Or 0 for float32.
  int64_t block = 0;        // Or 0 where a whole column has one scale.
  int64_t allows_int8 = 0;

  std::vector<Attribute> attributes() const;
};
Result<ExpertProduct> expert_product_of(const NodeFacts& node);

void add_expert_rules(Rules& rules);

}  // namespace cuelight
