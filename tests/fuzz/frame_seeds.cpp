// Writes a frame of each kind that the fuzzer reads, each to a file in the folder that it is given.

#include <fstream>

#include "cuelight/actors/link/framing.h"
#include "cuelight/runtime/plan/task_graph_wire.h"
#include "dump/wire_samples.h"
#include "runtime/task_graphs.h"

int main(int count, char** arguments) {
  using namespace cuelight;
  if (count != 2) return 2;
  int written = 0;
  const auto write = [&](const auto& fill) {
    const auto payload = std::make_shared<Payload>();
    FrameEncoder encoder;
    test::must(encoder.push(
        payload_frame([&](wire::Message::Builder out) { fill(out, payload->tensors); }, payload)));
    std::ofstream file(std::filesystem::path(arguments[1]) / std::to_string(written++), std::ios::binary);
    for (auto piece = encoder.take(SIZE_MAX); !piece.empty(); piece = encoder.take(SIZE_MAX))
      file.write(reinterpret_cast<const char*>(piece.data()), std::ssize(piece));
  };
  for (const Report& report :
       std::vector<Report>{test::sample_input(), test::sample_node(), test::sample_run()}) {
    write([&](auto out, auto& payload) {
      payload = ReportWriter().write(out.initRemote().initReport(), report);
    });
  }
  write([](auto out, auto&) { write_interest(out.initSubscribe(), test::sample_interest()); });
  write([](auto out, auto&) {
    write_schedule_info(out.initAnswered().initSchedule(), test::sample_outline());
  });
  const TaskGraph tasks =
      test::on_cpu(2).on(0, 0).kernel(2).wait(1).kernel(1).on(1, 1).barrier(0, 1).notify(1).graph;
  write([&](auto out, auto&) { write_task_graph(out.initCheckGraph(), tasks); });
  return 0;
}
