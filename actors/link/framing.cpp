#include "cuelight/actors/link/framing.h"

#include <sys/mman.h>

#include <bit>

#include "cuelight/messages/protocol.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers cross a link as they lie in memory");

// Marks stand between a tensor's chunks. The last two may also stand before its header.
constexpr uint32_t kNextChunkMark = 0xffffffff;
constexpr uint32_t kWithdrawnMark = 0xfffffffe;
constexpr uint32_t kUrgentMark = 0xfffffffd;

size_t queued_size(const Frame& frame) {
  constexpr size_t kBookkeepingBytes = 128;
  return frame.words().empty() ? 0 : frame.words().size_bytes() + kBookkeepingBytes;
}

// Faulting in small pages, and freeing them, takes about as long as decrypting their bytes.
void ask_for_huge_pages(std::span<std::byte> bytes) {
  constexpr size_t kHugePage = 2 << 20;
  void* start = bytes.data();
  size_t size = bytes.size();
  if (std::align(kHugePage, kHugePage, start, size)) ::madvise(start, size - size % kHugePage, MADV_HUGEPAGE);
}

Status check_frame_size(size_t words, size_t tensors) {
  if (words == 0) return invalid("a frame has no message");
  if (words > kMostFrameWords) {
    return invalid("a message has {} bytes, and the limit is {}", words * sizeof(uint64_t),
                   kMostFrameWords * sizeof(uint64_t));
  }
  if (tensors > kMostPayloadTensors)
    return invalid("a frame has {} tensors, and the limit is {}", tensors, kMostPayloadTensors);
  return {};
}

Status check_root(const Frame& frame) {
  try {
    FrameReader reader(frame);
    const wire::Message::Reader message = reader.message();
    if (message.isLinkUp() || message.isLinkDown() || message.isCloseLink() || message.isWithdraw() ||
        message.isSetGrace() || message.isLinkSilent()) {
      return invalid("a message is of a kind that never crosses a link");
    }
    return {};
  } catch (const kj::Exception&) {
    return invalid("a message is malformed");
  }
}

}  // namespace

Status FrameEncoder::push(Frame frame) {
  const std::shared_ptr<Payload> payload = payload_of(frame);
  CUELIGHT_TRY(check_frame_size(frame.words().size(), payload ? payload->tensors.size() : 0));
  if (queued_bytes_ + queued_size(frame) > kMostQueuedMessageBytes)
    return unavailable("it has left {} bytes of messages unread", queued_bytes_);
  queued_bytes_ += queued_size(frame);
  std::deque<Frame>& queue = is_urgent(frame) ? urgent_ : queue_;
  queue.push_back(std::move(frame));
  return {};
}

void FrameEncoder::withdraw(std::optional<uint64_t> tag) {
  const auto withdraw_if_tagged = [&](const std::shared_ptr<Payload>& payload) {
    if (!payload || payload->tag == 0 || payload->tag != tag.value_or(payload->tag)) return false;
    if (payload->on_withdrawn) payload->on_withdrawn();
    return true;
  };
  is_withdrawn_ = is_withdrawn_ || withdraw_if_tagged(payload_);
  std::erase_if(queue_, [&](const Frame& frame) {
    if (!withdraw_if_tagged(payload_of(frame))) return false;
    queued_bytes_ -= queued_size(frame);
    return true;
  });
}

std::span<const std::byte> FrameEncoder::take(size_t most) {
  if (next_piece_ == pieces_.size()) cut_next_pieces();
  if (pieces_.empty()) return {};

  std::span<const std::byte>& piece = pieces_[next_piece_];
  const std::span<const std::byte> taken = piece.first(std::min(most, piece.size()));
  piece = piece.subspan(taken.size());
  if (piece.empty()) ++next_piece_;
  return taken;
}

void FrameEncoder::cut_next_pieces() {
  pieces_.clear();
  next_piece_ = 0;
  held_ = {};
  if (std::exchange(is_withdrawn_, false)) {
    payload_.reset();
    add_header(kWithdrawnMark, 0);
  } else if (!urgent_.empty()) {
    add_message(urgent_);
  } else if (payload_) {
    add_chunk();
  } else if (!queue_.empty()) {
    add_message(queue_);
  }
}

void FrameEncoder::add_message(std::deque<Frame>& from) {
  held_ = std::move(from.front());
  from.pop_front();
  queued_bytes_ -= queued_size(held_);
  const size_t words = held_.words().size();
  if (payload_) {
    add_header(kUrgentMark, words);
  } else {
    const std::shared_ptr<Payload> payload = payload_of(held_);
    add_header(words, payload ? 1 + payload->tensors.size() : 0);
    if (payload && !payload->tensors.empty()) payload_ = payload;
    tensor_ = offset_ = 0;
  }
  add(std::as_bytes(held_.words()));
}

void FrameEncoder::add_chunk() {
  held_ = {nullptr, 0, payload_};
  const Tensor& tensor = payload_->tensors[tensor_];
  if (offset_ == 0) {
    add_header(static_cast<uint64_t>(tensor.dtype()), tensor.shape().size());
    add(std::as_bytes(std::span(tensor.shape())));
    if (tensor.dtype() == DType::kString) {
      text_bytes_ = text_bytes(tensor);
      add(std::as_bytes(std::span(&text_bytes_, 1)));
    }
  } else {
    add_header(kNextChunkMark, 0);
  }
  const std::span<const std::byte> rest = tensor.bytes().subspan(offset_);
  add(rest.first(std::min(rest.size(), kChunkBytes)));
  offset_ = rest.size() > kChunkBytes ? offset_ + kChunkBytes : 0;
  if (offset_ == 0 && ++tensor_ == payload_->tensors.size()) payload_.reset();
}

void FrameEncoder::add_header(uint64_t first, uint64_t second) {
  header_ = first | second << 32;
  add(std::as_bytes(std::span(&header_, 1)));
}

void FrameEncoder::add(std::span<const std::byte> piece) {
  if (!piece.empty()) pieces_.push_back(piece);
}

void FrameDecoder::expect(Part part, std::span<std::byte> space) {
  part_ = part;
  space_ = space;
}

Status FrameDecoder::filled(size_t count, std::vector<Frame>& frames) {
  space_ = space_.subspan(count);
  while (space_.empty()) CUELIGHT_TRY(end_part(frames));
  return {};
}

Status FrameDecoder::end_part(std::vector<Frame>& frames) {
  switch (part_) {
    case Part::kHeader:
      return begin_frame();
    case Part::kTensorHeader:
      return header_[0] == kWithdrawnMark || header_[0] == kUrgentMark ? read_mark() : begin_tensor();
    case Part::kMark:
      return read_mark();
    case Part::kShape:
      return begin_elements();
    case Part::kUrgentWords:
      CUELIGHT_TRY(check_root(urgent_));
      frames.push_back(std::exchange(urgent_, {}));
      break;
    case Part::kWords:
      CUELIGHT_TRY(check_root(frame_));
      break;
    case Part::kElements:
      if (bytes_to_come_ == 0) CUELIGHT_TRY(end_tensor());
      break;
  }
  if (tensors_to_come_ > 0) {
    expect_more_payload();
    return {};
  }
  payload_.reset();
  frames.push_back(std::exchange(frame_, {}));
  expect_header(Part::kHeader);
  return {};
}

void FrameDecoder::expect_chunk() {
  std::byte* start = payload_->dropped_bytes > 0
                         ? dropped_.data()
                         : payload_->tensors.back().mutable_data() + (tensor_bytes_ - bytes_to_come_);
  expect(Part::kElements, std::span(start, std::min(bytes_to_come_, kChunkBytes)));
  bytes_to_come_ -= space_.size();
}

Status FrameDecoder::read_mark() {
  const auto [mark, words] = header_;
  if (mark == kUrgentMark) return expect_message(Part::kUrgentWords, words, nullptr, urgent_);
  if (mark == kNextChunkMark) {
    expect_chunk();
    return {};
  }
  if (mark != kWithdrawnMark) return invalid("a tensor's chunk is followed by the unknown mark {}", mark);
  frame_ = {};
  payload_.reset();
  bytes_to_come_ = 0;
  expect_header(Part::kHeader);
  return {};
}

Status FrameDecoder::begin_frame() {
  const auto [words, payload] = header_;
  if (words == 0 && payload == 0) {  // A heartbeat.
    expect_header(Part::kHeader);
    return {};
  }
  payload_bytes_ = 0;
  tensors_to_come_ = payload ? payload - 1 : 0;
  payload_ = payload ? std::make_shared<Payload>() : nullptr;
  return expect_message(Part::kWords, words, payload_, frame_);
}

Status FrameDecoder::expect_message(Part part, size_t words, std::shared_ptr<Payload> payload, Frame& into) {
  CUELIGHT_TRY(check_frame_size(words, tensors_to_come_));
  const std::shared_ptr<uint64_t[]> memory(new (std::nothrow) uint64_t[words]);
  if (!memory) return unavailable("out of memory for a message of {} bytes", words * sizeof(uint64_t));
  into = {memory, words, std::move(payload)};
  expect(part, std::as_writable_bytes(std::span(memory.get(), words)));
  return {};
}

Status FrameDecoder::begin_elements() {
  int64_t text = 0;
  if (type_.dtype == DType::kString) {
    text = type_.shape.back();
    type_.shape.pop_back();
  }
  if (text < 0 || text > kMaxTensorBytes) return invalid("a tensor is said to have {} bytes of text", text);
  CUELIGHT_TRY(check_limits(type_));
  bytes_to_come_ = tensor_bytes_ = type_.byte_size() + text;
  payload_bytes_ += bytes_to_come_;
  if (payload_bytes_ > most_payload_bytes_) {
    payload_->tensors.clear();
    payload_->dropped_bytes = payload_bytes_;
    dropped_.resize(kChunkBytes);
  } else {
    CUELIGHT_ASSIGN(Tensor tensor, Tensor::allocate(type_, tensor_bytes_));
    ask_for_huge_pages({tensor.mutable_data(), bytes_to_come_});
    payload_->tensors.push_back(std::move(tensor));
  }
  expect_chunk();
  return {};
}

Status FrameDecoder::end_tensor() {
  --tensors_to_come_;
  if (type_.dtype == DType::kString && payload_->dropped_bytes == 0)
    CUELIGHT_TRY(Tensor::view_of(type_, {payload_->tensors.back().data(), tensor_bytes_}, nullptr));
  return {};
}

Status FrameDecoder::begin_tensor() {
  const auto [number, rank] = header_;
  const std::optional<DType> dtype = dtype_from_stored(number);
  if (!dtype) return invalid("a tensor has the unknown element type {}", number);
  if (rank > kMaxRank) return invalid("a tensor has {} axes, and the limit is {}", rank, kMaxRank);
  type_.dtype = *dtype;
  type_.shape.resize(rank + (dtype == DType::kString));  // The size of their text follows the shape.
  expect(Part::kShape, std::as_writable_bytes(std::span(type_.shape)));
  return {};
}

}  // namespace cuelight
