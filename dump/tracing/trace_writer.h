#pragma once

#include <filesystem>
#include <memory>

#include "cuelight/dump/tracing/trace_format.h"
#include "cuelight/runtime/support/descriptor.h"

namespace cuelight {

// Appends records to a trace file, which it keeps locked. Errors name the file.
class TraceWriter {
 public:
  using Pieces = std::span<const std::span<const std::byte>>;

  // Creates the file if need be. One that exists must be empty or a trace; if that is cut off, it loses the
  // record that the cut goes through.
  static Result<std::unique_ptr<TraceWriter>> open(const std::filesystem::path& path);

  TraceWriter(std::filesystem::path path, int descriptor, bool is_new)
      : path_(std::move(path)), file_(descriptor), is_new_(is_new) {}

  // `message` fills a multiple of 64 bytes, and so do `blobs` together. The kernel has the record when this
  // returns. After an error the file is as it was before, and the writer is of no more use.
  Status append(RecordHead::Type type, std::span<const std::byte> message, Pieces blobs = {});
  uint64_t size() const { return size_; }
  // Drops the records from `size` on, which it had before.
  Status cut_back_to(uint64_t size);

 private:
  Status lock_and_repair();
  Status write_header(uint64_t file_bytes) const;
  Status write_record(uint64_t start, Pieces pieces);
  void undo() const;

  std::filesystem::path path_;
  Descriptor file_;
  bool is_new_;
  uint64_t size_ = 0;  // Up to the end of the last whole record.
};

}  // namespace cuelight
