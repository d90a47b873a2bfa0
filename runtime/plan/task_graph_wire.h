#pragma once

#include <span>
#include <vector>

#include "cuelight/messages/task_graph.capnp.h"
#include "cuelight/runtime/plan/task_graph.h"

// The readers check nothing. An enumerant that they do not know becomes a value that has no name here either,
// which find_splits() or DeadlockLoop::take() refuses. Cap'n Proto throws if the message is malformed.

namespace cuelight {

void write_task_graph(wire::TaskGraph::Builder out, const TaskGraph& graph);
TaskGraph read_task_graph(wire::TaskGraph::Reader in);

// `out` already has the size of `splits`.
void write_splits(capnp::List<wire::Split>::Builder out, std::span<const Split> splits);
std::vector<Split> read_splits(capnp::List<wire::Split>::Reader in);

}  // namespace cuelight
