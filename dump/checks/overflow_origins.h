#pragma once

#include <set>

#include "cuelight/dump/overflow.h"

namespace cuelight {

// Tells where a NaN or an infinity came in from where one was only passed on, or meant.
class OverflowOrigins {
 public:
  explicit OverflowOrigins(std::shared_ptr<const Graph> graph);

  // Both return whether it is an origin in this run, or for a node whether one of its weights is.
  bool check_input(uint64_t run, const Operand& input);
  bool check_node(const NodeReport& report);
  void forget(uint64_t run) { faulty_.erase(run); }
  // Lets go of the graph, and so of the weights. The origins stay.
  void stop() { graph_.reset(); }

  std::vector<Overflow> origins() const;

 private:
  // Whether it is a node or its weight, and its index among the model's nodes or else its inputs.
  using Place = std::pair<bool, size_t>;

  bool check_weights(const NodeReport& report);

  // Null if an earlier run had it too.
  Overflow* note_origin(Place place, uint64_t run, const Operand& operand, int64_t index);

  std::shared_ptr<const Graph> graph_;
  // What a run passes between stages, as into a loop or out of a sequence. No report tells where that came
  // from.
  std::set<ValueId> between_stages_;
  std::map<uint64_t, std::set<ValueId>> faulty_;  // For the runs in flight: not finite, through a fault.
  std::map<Place, Overflow> origins_;
};

}  // namespace cuelight
