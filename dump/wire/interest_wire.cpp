#include "cuelight/dump/report_wire.h"
#include "cuelight/dump/wire/fields.h"

namespace cuelight {

void write_interest(wire::Interest::Builder out, const Interest& interest) {
  write_each(out.initNodes(interest.nodes.size()), interest.nodes, [](auto to, const auto& entry) {
    const auto& [node, wish] = entry;
    to.setNode(index_of(node));
    write_numbers(to.initInputs(wish.inputs.size()), wish.inputs);
    write_numbers(to.initOutputs(wish.outputs.size()), wish.outputs);
    write_numbers(to.initWatched(wish.watched.size()), wish.watched);
  });
  write_each(out.initRuns(interest.runs.size()), interest.runs, [](auto to, const Interest::RunRange& range) {
    to.setFirst(range.first);
    to.setLast(range.last);
  });
  out.setScan(static_cast<wire::Interest::Scan>(interest.scan));
  out.setFailures(interest.failures);
  out.setTimeline(interest.timeline);
  out.setRecord(static_cast<wire::Interest::Record>(interest.record));
  out.setRecordsTensors(interest.records_tensors);
}

Result<Interest> read_interest(wire::Interest::Reader in, const Graph& graph) {
  Interest interest{
      .failures = in.getFailures(), .timeline = in.getTimeline(), .records_tensors = in.getRecordsTensors()};
  CUELIGHT_ASSIGN(interest.scan, read_choice(in.getScan(), "kind of scan", Interest::Scan::kNodes));
  CUELIGHT_ASSIGN(interest.record, read_choice(in.getRecord(), "kind of record", Interest::Record::kAlways));
  for (const auto from : in.getNodes()) {
    CUELIGHT_TRY(check_index("node", from.getNode(), graph.nodes.size()));
    Interest::Wish wish{read_numbers<bool>(from.getInputs()), read_numbers<bool>(from.getOutputs())};
    CUELIGHT_ASSIGN(wish.watched, read_indices<ValueId>(from.getWatched(), "value", graph.values.size()));
    if (!interest.nodes.emplace(NodeId{from.getNode()}, std::move(wish)).second)
      return invalid("node {} is wished for twice", from.getNode());
  }
  for (const auto range : in.getRuns()) interest.runs.push_back({range.getFirst(), range.getLast()});
  return interest;
}

}  // namespace cuelight
