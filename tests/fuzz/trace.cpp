#include "cuelight/dump/trace.h"

#include <sys/mman.h>

#include "cuelight/dump/tracing/trace_format.h"
#include "cuelight/runtime/support/descriptor.h"
#include "fuzz/plans.h"
#include "fuzz/target.h"

namespace cuelight::test {
namespace {

// As seal_plan() does, for each record.
void seal_records(std::span<std::byte> file) {
  RecordHead head;
  for (size_t offset = sizeof(TraceHeader); offset + sizeof head <= file.size();) {
    std::memcpy(&head, file.data() + offset, sizeof head);
    const std::span<std::byte> rest = file.subspan(offset + sizeof head);
    const std::span<std::byte> message = rest.first(std::min<size_t>(head.message_bytes, rest.size()));
    const std::span<std::byte> blob =
        rest.subspan(message.size(), std::min<size_t>(head.blob_bytes, rest.size() - message.size()));
    if (head.type == RecordHead::Type::kModel) seal_plan(blob);
    head.message_checksum = trace_checksum(message);
    head.checksum = head.expected_checksum(offset);
    std::memcpy(file.data() + offset, &head, sizeof head);
    offset += sizeof head + message.size() + blob.size();
  }
}

}  // namespace

void read_bytes(std::span<const std::byte> bytes) {
  std::vector<std::byte> contents(bytes.begin(), bytes.end());
  seal_records(contents);
  const Descriptor file(memfd_create("trace", 0));
  if (!file.write_at(0, contents)) std::abort();
  const Result<Trace> trace = Trace::open(fmt::format("/proc/self/fd/{}", file.number()));
  if (!trace) return;
  for (size_t model = 0; model < trace->models().size(); ++model) std::ignore = trace->plan(model);
  for (size_t run = 0; run < trace->run_count(); ++run) std::ignore = trace->run(run);
}

}  // namespace cuelight::test
