#include "cuelight/dump/tracing/trace_index.h"

#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/support/file_bytes.h"

namespace cuelight {
namespace {

// Zeros stand for what a cut has taken.
Result<TraceHeader> read_trace_header(const InputFile& whole) {
  CUELIGHT_ASSIGN(const Tensor start, whole.read(0, std::min<uint64_t>(whole.size(), sizeof(TraceHeader))));
  const std::span<const std::byte> file = start.bytes();
  const std::string_view magic(TraceHeader::kMagic.data(), TraceHeader::kMagic.size());
  if (!magic.starts_with(as_text(file).substr(0, magic.size()))) {
    CUELIGHT_TRY(expect_content(file));
    return invalid("it is {}not a trace", looks_like_plan(file) ? "a plan, " : "");
  }
  TraceHeader header{.version = 0};
  std::ranges::copy(file, reinterpret_cast<std::byte*>(&header));
  if (header.version > TraceHeader::kVersion) {
    return unsupported("the trace has the newer format version {}, and this cuelight reads up to {}; upgrade",
                       header.version, TraceHeader::kVersion);
  }
  return header;
}

class RecordScanner {
 public:
  explicit RecordScanner(const InputFile& file) : file_(file) {}

  Result<TraceIndex> scan(const TraceHeader& header) && {
    if (file_.size() < sizeof header) {
      cut("within its header");
      return std::move(index_);
    }
    while (offset_ < file_.size()) {
      CUELIGHT_ASSIGN(const bool is_whole, take_record());
      if (!is_whole) return std::move(index_);
    }
    if (header.checksum != header.expected_checksum()) {
      damaged(0, "its header");
    } else if (file_.size() < header.file_bytes || index_.records.empty()) {
      cut(after_last());
    }
    return std::move(index_);
  }

 private:
  using Type = RecordHead::Type;

  Result<bool> take_record() {
    RecordHead head;
    if (file_.size() - offset_ < sizeof head) return cut("within the head of the record " + after_last());
    CUELIGHT_TRY(file_.read_into(offset_, std::as_writable_bytes(std::span(&head, 1))));
    if (!is_sound(head)) return damaged(offset_, "the head of the record " + after_last());
    const uint64_t rest = file_.size() - offset_ - sizeof head;
    if (head.message_bytes > rest || head.blob_bytes > rest - head.message_bytes)
      return cut("within " + name_next(head.type));

    const TraceIndex::Record record{head.type, head.message_checksum, offset_ + sizeof head,
                                    head.message_bytes, head.blob_bytes};
    if (head.type != Type::kRun) {
      CUELIGHT_ASSIGN(const std::optional<Tensor> message, record.read_message(file_));
      if (!message) return damaged(offset_, name_next(head.type));
    }
    index_.records.push_back(record);
    models_ += head.type == Type::kModel;
    runs_ += head.type == Type::kRun;
    offset_ = record.end();
    return true;
  }

  bool is_sound(const RecordHead& head) const {
    const bool fits_here = head.type == Type::kModel ||
                           (models_ > 0 && (head.type == Type::kSchedule || head.type == Type::kRun));
    return head.checksum == head.expected_checksum(offset_) && fits_here &&
           head.message_bytes % kTensorAlignment == 0 && head.blob_bytes % kTensorAlignment == 0;
  }

  static std::string name(Type type, size_t model, size_t run) {
    if (type == Type::kModel) return fmt::format("model {}", model);
    return fmt::format("{}run {}", type == Type::kSchedule ? "the schedule for " : "", run);
  }

  std::string name_next(Type type) const { return name(type, models_, runs_); }

  std::string after_last() const {
    if (index_.records.empty()) return "after its header";
    const Type type = index_.records.back().type;
    return "after " + name(type, models_ - 1, runs_ - (type == Type::kRun));
  }

  bool cut(const std::string& where) {
    index_.early_end = fmt::format("the trace is cut off at byte {}, {}", file_.size(), where);
    return false;
  }

  bool damaged(size_t offset, const std::string& what) {
    index_.early_end = fmt::format("the trace is damaged from byte {}, in {}", offset, what);
    index_.is_damaged = true;
    return false;
  }

  const InputFile& file_;
  size_t offset_ = sizeof(TraceHeader);
  size_t models_ = 0;
  size_t runs_ = 0;
  TraceIndex index_;
};

}  // namespace

Result<std::optional<Tensor>> TraceIndex::Record::read_message(const InputFile& file) const {
  CUELIGHT_ASSIGN(Tensor message, file.read(message_offset, message_bytes));
  if (trace_checksum(message.bytes()) != message_checksum) return std::nullopt;
  return message;
}

Result<TraceIndex> index_trace(const InputFile& file) {
  CUELIGHT_ASSIGN(const TraceHeader header, read_trace_header(file));
  return RecordScanner(file).scan(header);
}

}  // namespace cuelight
