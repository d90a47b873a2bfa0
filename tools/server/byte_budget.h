#pragma once

#include <atomic>

#include "cuelight/messages/result.h"

namespace cuelight::server {

// Bounds the memory of the requests and responses in hand. It outlives its charges.
class ByteBudget {
 public:
  // What one request holds, for as long as this lasts.
  class Charge {
   public:
    explicit Charge(ByteBudget& budget) : budget_(budget) {}
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
    ~Charge() { budget_.held_ -= bytes_; }

    // For memory that is not taken yet. A request that is alone may take what it needs.
    Status grow(size_t bytes) {
      const size_t others = budget_.held_ - bytes_;
      if (others > 0 && budget_.held_ + bytes > budget_.most_)
        return unavailable("the server is overloaded: its requests hold all of their {} bytes",
                           budget_.most_);
      add(bytes);
      return {};
    }
    void add(size_t bytes) {
      budget_.held_ += bytes;
      bytes_ += bytes;
    }

   private:
    ByteBudget& budget_;
    std::atomic<size_t> bytes_ = 0;
  };

  explicit ByteBudget(size_t most) : most_(most) {}

  size_t held() const { return held_; }

 private:
  size_t most_;
  std::atomic<size_t> held_ = 0;
};

}  // namespace cuelight::server
