#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuelight/dump/tracing/trace_format.h"
#include "cuelight/runtime/tensor/input_file.h"

namespace cuelight {

// Where a trace's whole records lie.
struct TraceIndex {
  struct Record {
    RecordHead::Type type{};
    uint64_t message_checksum = 0;
    uint64_t message_offset = 0;
    uint64_t message_bytes = 0;
    uint64_t blob_bytes = 0;

    uint64_t blob_offset() const { return message_offset + message_bytes; }
    uint64_t end() const { return blob_offset() + blob_bytes; }
    // None if it does not have its checksum.
    Result<std::optional<Tensor>> read_message(const InputFile& file) const;
  };

  std::vector<Record> records;  // The first is a model.
  std::string early_end;        // As Trace gives these two.
  bool is_damaged = false;
};

// Checks the heads, and the messages of all records but runs. Fails only for what is no trace, or a newer
// one.
Result<TraceIndex> index_trace(const InputFile& file);

}  // namespace cuelight
