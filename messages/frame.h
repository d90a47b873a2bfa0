#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace cuelight {

struct Error;

// Something that goes with a frame by reference, inside one process: tensors, a schedule, a run.
struct Attachment {
  virtual ~Attachment() = default;
  // Its frame will not be handled. Whoever waits for an answer gets this error.
  virtual void fail(const Error& /*error*/) {}
};

// The one type that actors exchange: a flat Cap'n Proto message, immutable and cheap to copy.
class Frame {
 public:
  Frame() = default;
  Frame(std::shared_ptr<const uint64_t[]> words, size_t word_count,
        std::shared_ptr<Attachment> attachment = {})
      : words_(std::move(words)), word_count_(word_count), attachment_(std::move(attachment)) {}

  std::span<const uint64_t> words() const { return {words_.get(), word_count_}; }

  Frame words_only() const { return {words_, word_count_}; }

  Attachment* attachment() const { return attachment_.get(); }

  // Null unless a T is attached. Actors read attachments through TypedMessage.
  template <class T>
  std::shared_ptr<T> attached() const {
    return std::dynamic_pointer_cast<T>(attachment_);
  }

 private:
  std::shared_ptr<const uint64_t[]> words_;
  size_t word_count_ = 0;
  std::shared_ptr<Attachment> attachment_;
};

}  // namespace cuelight
