#pragma once

#include <functional>

#include "cuelight/dump/subscriber.h"

namespace cuelight {

// What Overflow::op is where the origin is no node. A watcher of one part may see only what that was sent.
constexpr std::string_view kModelInputOp = "Input";
constexpr std::string_view kWeightOp = "Weight";
constexpr std::string_view kEarlierPartOp = "EarlierPart";

// Where a NaN or an infinity came into a run.
struct Overflow {
  struct InputRange {
    std::string tensor;
    double min = 0;  // Infinities count; NaN does not.
    double max = 0;
  };

  uint64_t run = 0;                // The first in which it did.
  std::string node;                // For an input or a weight, its name,
  std::string op;                  // and one of the names above.
  std::vector<int64_t> iteration;  // Of each loop that the node is in.
  std::string tensor;
  DType dtype = DType::kFloat32;
  int64_t index = 0;  // Flat, of the first such element.
  double value = 0;
  std::vector<InputRange> inputs;
  std::string reader;  // Of a weight: the node that it spoilt.
};

// Whole lines, for a person.
std::string overflow_text(const Overflow& overflow);

class OverflowCheck : public Subscriber {
 public:
  // Each origin once, by run and then in the model's order, inputs first. Call it after a flush or detach.
  virtual std::vector<Overflow> origins() const = 0;
};

// `scan` is kNodes, or kSteps for the fast check. `found` gets each origin as the first run that has it ends.
std::shared_ptr<OverflowCheck> make_overflow_check(Interest::Scan scan = Interest::Scan::kNodes,
                                                   std::function<void(const Overflow&)> found = {});

}  // namespace cuelight
