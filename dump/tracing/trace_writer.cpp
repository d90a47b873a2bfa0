#include "cuelight/dump/tracing/trace_writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tuple>

#include "cuelight/dump/tracing/trace_index.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/fork_guard.h"

namespace cuelight {

Result<std::unique_ptr<TraceWriter>> TraceWriter::open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe or a terminal may wait.
  constexpr int kFlags = O_RDWR | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
  int descriptor = ::open(path.c_str(), kFlags | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
  const bool is_new = descriptor >= 0;
  if (!is_new && errno == EEXIST) descriptor = ::open(path.c_str(), kFlags);
  if (descriptor < 0) return file_failure("record to", path, system_failure().value());

  close_in_forked_children(descriptor);
  auto writer = std::make_unique<TraceWriter>(path, descriptor, is_new);
  CUELIGHT_TRY(naming_file("record to", path, writer->lock_and_repair()));
  return writer;
}

Status TraceWriter::lock_and_repair() {
  const auto in_use = [] { return unavailable("another recorder is writing to it; give each its own file"); };
  if (::flock(file_.number(), LOCK_EX | LOCK_NB) != 0)
    return errno == EWOULDBLOCK ? in_use() : system_failure();
  struct stat facts {};
  if (::fstat(file_.number(), &facts) != 0) return system_failure();
  if (!S_ISREG(facts.st_mode)) return invalid("it is not a regular file");
  if (facts.st_nlink == 0) return in_use();  // It made the file, failed, and removed it just now.
  if (facts.st_size == 0) return {};

  const InputFile old(::fcntl(file_.number(), F_DUPFD_CLOEXEC, 0), facts.st_size, facts.st_mtim);
  if (!old.descriptor()) return system_failure();
  CUELIGHT_ASSIGN(const TraceIndex index, index_trace(old));
  // Whole runs may lie behind damage, but not behind a cut.
  if (index.is_damaged) return invalid("{}; record to another file", index.early_end);
  size_ = index.records.empty() ? 0 : index.records.back().end();
  if (index.early_end.empty()) return {};
  if (::ftruncate(file_.number(), static_cast<off_t>(size_)) != 0) return system_failure();
  return size_ == 0 ? Status() : write_header(size_);
}

Status TraceWriter::append(RecordHead::Type type, std::span<const std::byte> message, Pieces blobs) {
  const uint64_t start = std::max<uint64_t>(size_, sizeof(TraceHeader));
  RecordHead head{.type = type, .message_bytes = message.size(), .message_checksum = trace_checksum(message)};
  for (const std::span<const std::byte> blob : blobs) head.blob_bytes += blob.size();
  head.checksum = head.expected_checksum(start);
  std::vector<std::span<const std::byte>> pieces = {std::as_bytes(std::span(&head, 1)), message};
  pieces.insert(pieces.end(), blobs.begin(), blobs.end());

  const Status written = write_record(start, pieces);
  if (written) return {};
  undo();
  return file_failure("record to", path_, written.error());
}

Status TraceWriter::cut_back_to(uint64_t size) {
  // The header first, as a file that is longer than it says is still whole.
  Status cut = write_header(size_ = size);
  if (cut && ::ftruncate(file_.number(), static_cast<off_t>(size)) != 0) cut = system_failure();
  return naming_file("record to", path_, cut);
}

Status TraceWriter::write_header(uint64_t file_bytes) const {
  TraceHeader header{.file_bytes = file_bytes};
  header.checksum = header.expected_checksum();
  return file_.write_at(0, std::as_bytes(std::span(&header, 1)));
}

Status TraceWriter::write_record(uint64_t start, Pieces pieces) {
  if (size_ == 0) CUELIGHT_TRY(write_header(start));
  uint64_t end = start;
  for (const std::span<const std::byte> piece : pieces) {
    CUELIGHT_TRY(file_.write_at(end, piece));
    end += piece.size();
  }
  CUELIGHT_TRY(write_header(end));
  size_ = end;
  return {};
}

// Should this fail too, the file reads as one that is cut.
void TraceWriter::undo() const {
  std::ignore = ::ftruncate(file_.number(), static_cast<off_t>(size_));
  if (size_ == 0 && is_new_) ::unlink(path_.c_str());
}

}  // namespace cuelight
