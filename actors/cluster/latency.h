#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <optional>

namespace cuelight {

// How long a run takes on one replica when it has that to itself, from sending the inputs to having the
// outputs. It is kept for each power of two of the inputs' bytes, so that large runs do not make a replica
// look slow.
class Latency {
 public:
  using Seconds = std::chrono::duration<double>;

  // Empty until runs of that size, or smaller ones, have been measured.
  std::optional<Seconds> estimate(size_t bytes) const;
  void add(size_t bytes, Seconds sample);
  // For a sample that makes the earlier ones of its size out of date.
  void replace(size_t bytes, Seconds sample);

 private:
  std::map<size_t, std::deque<Seconds>> samples_;
};

}  // namespace cuelight
