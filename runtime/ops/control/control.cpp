// Control flow, sequences and optionals. What they do is in runtime/stages/.

#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_control_rules(Rules& rules) {
  const auto add = [&](OpRule rule) {
    rule.is_interpreted = true;
    rules.push_back(std::move(rule));
  };
  constexpr Arity kSome{1, kVariadic};
  add({.name = "If",
       .outputs = kSome,
       .attributes = {{kIsPiece, kInt}},
       .bodies = {"then_branch", "else_branch"}});
  add({.name = "Loop",
       .inputs = {2, kVariadic},
       .outputs = kSome,
       .attributes = {{kConditionRank, kInt}},
       .bodies = {"body"}});
  add({.name = "Scan",
       .since = 8,
       .inputs = kSome,
       .outputs = kSome,
       .attributes = {{"num_scan_inputs", kInt, true},
                      {"directions", kInts},
                      {"scan_input_axes", kInts},
                      {"scan_input_directions", kInts},
                      {"scan_output_axes", kInts},
                      {"scan_output_directions", kInts}},
       .bodies = {"body"}});
  add({.name = "SequenceMap", .since = 17, .inputs = kSome, .outputs = kSome, .bodies = {"body"}});

  add({.name = "SequenceEmpty", .since = 11, .inputs = {0, 0}, .attributes = {{"dtype", kInt}}});
  add({.name = "SequenceConstruct", .since = 11, .inputs = kSome});
  add({.name = "SequenceInsert", .since = 11, .inputs = {2, 3}});
  add({.name = "SequenceErase", .since = 11, .inputs = {1, 2}});
  add({.name = "SequenceAt", .since = 11, .inputs = {2, 2}});
  add({.name = "SequenceLength", .since = 11});
  add({.name = "SplitToSequence",
       .since = 11,
       .inputs = {1, 2},
       .attributes = {{"axis", kInt}, {"keepdims", kInt}}});
  add({.name = "ConcatFromSequence", .since = 11, .attributes = {{"axis", kInt, true}, {"new_axis", kInt}}});

  add({.name = "Optional", .since = 15, .inputs = {0, 1}});
  add({.name = "OptionalHasElement", .since = 15, .inputs = {0, 1}});
  add({.name = "OptionalGetElement", .since = 15});
}

}  // namespace cuelight
