#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "cuelight/messages/protocol.h"
#include "cuelight/runtime/support/descriptor.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// Memory that one process writes blocks of bytes to, and another on the same host reads. It has no name: its
// descriptor goes only to the process that asked for it over their link. Calls are safe from any thread.
class SharedRing : public std::enable_shared_from_this<SharedRing> {
 public:
  // What the reader tells a block by.
  using Label = std::array<uint64_t, 4>;
  struct Block {
    Label label;
    Tensor bytes;  // Their room is free again once this and all earlier ones have gone.
  };

  // The reader's end. Null if the process that asks is on another host.
  static std::shared_ptr<SharedRing> offer(wire::MemoryRequest::Reader request, size_t most_bytes);
  // Null unless the file is a ring's.
  static std::shared_ptr<SharedRing> map(const Descriptor& file);
  explicit SharedRing(std::span<std::byte> mapping);
  ~SharedRing();

  // False if it has no room at present.
  bool write(const Label& label, std::span<const std::byte> bytes);
  // After a write: whether the reader has asked to be told of it, by other means.
  bool take_wake_request();
  // For a ring that is not in use: the least time that copying so many bytes in and out again took.
  std::chrono::duration<double> time_transfer(size_t bytes);

  // It takes no lock, so that it can be polled.
  bool has_unread() const;
  // Empty if there is none, or if the writer has garbled it.
  std::optional<Block> read();
  void ask_to_be_woken();

 private:
  struct Header;
  struct BlockHeader;
  Header& header() const;
  std::byte* at(uint64_t position) const;
  void release(uint64_t end);

  std::span<std::byte> mapping_;
  uint64_t capacity_;
  std::mutex mutex_;
  // Positions count all bytes that have ever gone through it.
  std::atomic<uint64_t> own_position_ = 0;
  std::deque<std::pair<uint64_t, bool>>
      held_;  // The ends of blocks that were read, and whether each has gone.
};

// The writer's wish for a ring, from its message until the answer.
class RingRequest {
 public:
  // Null if the system has no socket to spare.
  static std::unique_ptr<RingRequest> make();
  RingRequest();

  void write(wire::MemoryRequest::Builder out) const;
  // Once the message has been answered. Null if no ring has come.
  std::shared_ptr<SharedRing> take() const;

 private:
  Descriptor socket_;
  uint64_t name_;
  uint64_t secret_;
};

}  // namespace cuelight
