#pragma once

#include <variant>

#include "cuelight/dump/subscriber.h"
#include "cuelight/messages/report.capnp.h"

// What a subscriber wants and is told, as it crosses a link. Tensors go beside the message, as its payload.
// Readers trust nothing: they check every id and index, and Cap'n Proto throws if a message is malformed.

namespace cuelight {

struct InputReport {
  uint64_t run = 0;
  Operand input;
};

// One call of a Subscriber.
using Report = std::variant<InputReport, NodeReport, RunReport>;

void write_interest(wire::Interest::Builder out, const Interest& interest);
Result<Interest> read_interest(wire::Interest::Reader in, const Graph& graph);

void write_schedule_info(wire::Outline::Builder out, const ScheduleInfo& schedule);
Result<ScheduleInfo> read_schedule_info(wire::Outline::Reader in);

// The two ends of one subscription. A schedule is written only when it changes, so each report that was
// written must be read, in order. RunReport::schedule does not cross, and times stay those of the writer's
// clock.
class ReportWriter {
 public:
  // Returns the payload.
  std::vector<Tensor> write(wire::Report::Builder out, const Report& report);

 private:
  std::weak_ptr<const ScheduleInfo> last_schedule_;
};

class ReportReader {
 public:
  Result<Report> read(wire::Report::Reader in, std::span<const Tensor> payload, const Graph& graph);

 private:
  std::shared_ptr<const ScheduleInfo> last_schedule_;
};

}  // namespace cuelight
