#pragma once

#include <array>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cuelight/runtime/graph/graph.h"
#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// A tensor for each of the graph's inputs; empty where the default stands.
using Feeds = std::vector<std::optional<Tensor>>;

// All that a schedule depends on: for each input that is fed its type, and its data if that decides a shape.
using Signature = std::vector<std::optional<Fact>>;

// Puts a caller's tensors in the graph's order, and checks their names, types and shapes. The inputs of
// `states` stay empty.
Result<Feeds> match_inputs(const Graph& graph, std::span<const NamedTensor> given,
                           std::span<const StatePorts> states = {});
// Of one input alone.
Status check_feed(const Port& port, const Tensor& tensor);

// For each of the graph's inputs, whether some shape depends on its data.
std::vector<bool> find_shape_inputs(const Graph& graph);

// The signature owns its data.
Result<Signature> signature_of(const Feeds& feeds, const std::vector<bool>& shape_inputs);
// Equal for feeds with equal signatures, and quicker to make.
std::string signature_key(const Feeds& feeds, const std::vector<bool>& shape_inputs);

// Feeds with no data behind them, if the graph alone decides the signature of a run that uses all defaults.
// With `assumed`, an open size is as near to that as it may be, or to 1 on a first axis. The shapes that
// `gear` has stand for the graph's.
std::optional<Feeds> fixed_feeds(const Graph& graph, const std::vector<bool>& shape_inputs,
                                 std::optional<int64_t> assumed = {}, const Gear& gear = {});

// Sizes to assume, in the order to try them. 128 is a usual sentence. An image survives the usual halvings
// from 32 on, and some only from 256.
constexpr std::array<int64_t, 3> kLikelySizes = {128, 256, 1};
constexpr std::array<int64_t, 3> kLeastSizes = {1, 32, 256};
// fixed_feeds() for each of the sizes that gives any.
std::vector<Feeds> assumed_feeds(const Graph& graph, std::span<const int64_t> sizes, const Gear& gear = {});

}  // namespace cuelight
