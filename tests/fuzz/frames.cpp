#include "cuelight/actors/link/framing.h"
#include "cuelight/runtime/plan/deadlock/find_splits.h"
#include "cuelight/runtime/plan/task_graph_wire.h"
#include "dump/wire_samples.h"
#include "fuzz/target.h"

namespace cuelight::test {
namespace {

// The parts of a message that have readers of their own. A link ends at Cap'n Proto's exception.
void read_message(const Frame& frame, ReportReader& reports) try {
  FrameReader reader(frame);
  const wire::Message::Reader message = reader.message();
  if (message.getRemote().hasReport())
    std::ignore = reports.read(message.getRemote().getReport(), tensors_of(frame), sample_graph());
  if (message.isSubscribe()) std::ignore = read_interest(message.getSubscribe(), sample_graph());
  if (message.isCheckGraph()) std::ignore = find_splits(read_task_graph(message.getCheckGraph()));
  if (!message.isAnswered()) return;
  std::ignore = read_status(message.getAnswered());
  std::ignore = read_schedule_info(message.getAnswered().getSchedule());
} catch (const kj::Exception&) {
}

}  // namespace

void read_bytes(std::span<const std::byte> bytes) {
  FrameDecoder decoder;
  std::vector<Frame> frames;
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), decoder.space().size());
    std::ranges::copy(bytes.first(count), decoder.space().begin());
    bytes = bytes.subspan(count);
    if (!decoder.filled(count, frames)) break;
  }
  ReportReader reports;
  for (const Frame& frame : frames) read_message(frame, reports);
}

}  // namespace cuelight::test
