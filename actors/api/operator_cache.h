#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "cuelight/actors/cuelight.h"

namespace cuelight {

// A runtime's cached models of one operator. The last holder of a model waits for its runs, so the cache lets
// go only of those that nobody holds or runs. Then neither it nor a caller ever waits for another's run.
class Runtime::Operators {
 public:
  // A network has a few dozen kinds of node. Each entry keeps an actor and its recent schedules.
  static constexpr size_t kCapacity = 256;

  // Null if it is not cached. It allocates nothing.
  std::shared_ptr<Model::State> find(std::string_view key);
  // Returns the one that is cached now, which another thread may have added.
  Result<std::shared_ptr<Model::State>> add(std::string_view key, std::shared_ptr<Model::State> model);
  Status observe(MakeSubscriber make);
  // All that are not in use.
  void clear();

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<Model::State> model;
    std::optional<Subscription> subscription;  // Under `observing_`.
  };
  // The models that it hands out share the entry, so that a subscriber stays for as long as they do.
  using Entries = std::list<std::shared_ptr<Entry>>;

  static bool is_in_use(const std::shared_ptr<Entry>& entry);
  Status attach(Entry& entry) const;
  // Looks at so many of the oldest, while there are more than `target_size`.
  void evict(size_t target_size, size_t probes);

  std::mutex observing_;  // Before `mutex_`. A lookup does not take it.
  MakeSubscriber make_subscriber_;
  Status evicted_subscribers_;  // Their first error.

  std::mutex mutex_;
  Entries entries_;  // The most recently used first.
  std::unordered_map<std::string_view, Entries::iterator> by_key_;
};

}  // namespace cuelight
