#pragma once

// Frames as a stream of bytes. docs/links.md gives the layout.

#include <array>
#include <deque>
#include <optional>

#include "cuelight/actors/link/network.h"

namespace cuelight {

// Far above the largest task graph. Whatever is larger travels as tensors.
constexpr size_t kMostFrameWords = (size_t{256} << 20) / sizeof(uint64_t);
// An empty tensor takes 16 bytes on the wire and ten times that in memory.
constexpr size_t kMostPayloadTensors = 1 << 20;

// Of a tensor, between two places at which its frame can be withdrawn or overtaken: 5 ms at 100 Mbit/s.
constexpr size_t kChunkBytes = size_t{64} << 10;
// Owners bound the tensors that they queue. This bounds the messages, with room for the largest.
constexpr size_t kMostQueuedMessageBytes = size_t{320} << 20;

class FrameEncoder {
 public:
  // Refuses a frame past the limits.
  Status push(Frame frame);
  void push_heartbeat() { queue_.emplace_back(); }
  // Without a tag, it withdraws every frame that has one.
  void withdraw(std::optional<uint64_t> tag);
  bool is_empty() const { return pieces_.empty() && !payload_ && queue_.empty() && urgent_.empty(); }
  // Up to `most` of the next bytes, where they lie, until the next call. Empty if there are none.
  std::span<const std::byte> take(size_t most);

 private:
  void cut_next_pieces();
  void add_message(std::deque<Frame>& from);
  void add_chunk();
  void add_header(uint64_t first, uint64_t second);
  void add(std::span<const std::byte> piece);

  std::deque<Frame> queue_;
  std::deque<Frame> urgent_;
  size_t queued_bytes_ = 0;  // Of the messages in both.

  // Of the frame that is under way, while some of its tensors are yet to be cut.
  std::shared_ptr<Payload> payload_;
  size_t tensor_ = 0;
  size_t offset_ = 0;
  bool is_withdrawn_ = false;

  // One header and what follows it.
  std::vector<std::span<const std::byte>> pieces_;
  size_t next_piece_ = 0;
  uint64_t header_ = 0;
  uint64_t text_bytes_ = 0;  // Of a tensor of strings.
  Frame held_;               // What the pieces point into.
};

// Has no use after an error. What a header announces is reserved, but no page is touched before its bytes
// come.
class FrameDecoder {
 public:
  // It reads past the tensors of a frame that has more bytes of them, and keeps none.
  explicit FrameDecoder(size_t most_payload_bytes = SIZE_MAX) : most_payload_bytes_(most_payload_bytes) {
    expect_header(Part::kHeader);
  }
  FrameDecoder(const FrameDecoder&) = delete;
  FrameDecoder& operator=(const FrameDecoder&) = delete;

  // Where the next bytes belong. Never empty.
  std::span<std::byte> space() const { return space_; }
  // Adds to `frames` the one that these bytes complete, if any.
  Status filled(size_t count, std::vector<Frame>& frames);

 private:
  enum class Part : uint8_t { kHeader, kWords, kTensorHeader, kShape, kElements, kMark, kUrgentWords };

  void expect(Part part, std::span<std::byte> space);
  void expect_header(Part part) { expect(part, std::as_writable_bytes(std::span(header_))); }
  Status end_part(std::vector<Frame>& frames);
  Status begin_frame();
  Status begin_tensor();
  Status begin_elements();
  Status end_tensor();
  Status read_mark();
  Status expect_message(Part part, size_t words, std::shared_ptr<Payload> payload, Frame& into);
  void expect_chunk();
  void expect_more_payload() { expect_header(bytes_to_come_ == 0 ? Part::kTensorHeader : Part::kMark); }

  size_t most_payload_bytes_;
  Part part_ = Part::kHeader;
  std::span<std::byte> space_;
  std::array<uint32_t, 2> header_{};
  Frame frame_;
  Frame urgent_;  // That has come in the middle of it.
  std::shared_ptr<Payload> payload_;
  size_t tensors_to_come_ = 0;
  TensorType type_;
  size_t tensor_bytes_ = 0;
  size_t bytes_to_come_ = 0;  // Of those, after the present chunk.
  size_t payload_bytes_ = 0;
  std::vector<std::byte> dropped_;
};

}  // namespace cuelight
