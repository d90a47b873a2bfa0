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
constexpr size_t kMostCargoTensors = 1 << 20;

class FrameEncoder {
 public:
  // Refuses a frame past the limits.
  Status push(Frame frame);
  void push_heartbeat() { queue_.emplace_back(); }
  bool is_empty() const { return queue_.empty(); }
  // Up to `most` of the next bytes, where they lie, until the next call. Empty if there are none.
  std::span<const std::byte> take(size_t most);

 private:
  void cut_into_pieces(const Frame& frame);

  std::deque<Frame> queue_;
  // Of the first in the queue.
  std::vector<uint64_t> headers_;
  std::vector<std::span<const std::byte>> pieces_;
  size_t next_piece_ = 0;
};

// Has no use after an error. What a header announces is reserved, but no page is touched before its bytes
// come.
class FrameDecoder {
 public:
  FrameDecoder() { expect_header(Part::kHeader); }
  FrameDecoder(const FrameDecoder&) = delete;
  FrameDecoder& operator=(const FrameDecoder&) = delete;

  // Where the next bytes belong. Never empty.
  std::span<std::byte> space() const { return space_; }
  // Adds to `frames` the one that these bytes complete, if any.
  Status filled(size_t count, std::vector<Frame>& frames);

 private:
  enum class Part : uint8_t { kHeader, kWords, kTensorHeader, kShape, kElements };

  void expect(Part part, std::span<std::byte> space);
  void expect_header(Part part) { expect(part, std::as_writable_bytes(std::span(header_))); }
  Status end_part(std::vector<Frame>& frames);
  Status begin_frame();
  Status begin_tensor();

  Part part_ = Part::kHeader;
  std::span<std::byte> space_;
  std::array<uint32_t, 2> header_{};
  std::shared_ptr<uint64_t[]> words_;
  size_t word_count_ = 0;
  std::shared_ptr<Cargo> cargo_;
  size_t tensors_to_come_ = 0;
  TensorType type_;
};

}  // namespace cuelight
