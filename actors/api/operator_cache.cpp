#include "cuelight/actors/api/operator_cache.h"

#include "cuelight/actors/api/model_state.h"

namespace cuelight {
namespace {

// For each new entry. More than one, so that a cache which grew while all were in use shrinks again.
constexpr size_t kEvictionProbes = 16;

}  // namespace

std::shared_ptr<Model::State> Runtime::Operators::find(std::string_view key) {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  const std::shared_ptr<Entry>& entry = *found->second;
  if (entry->model->calls.is_closed()) {  // A caller has unloaded it. It stays listed until it is evicted.
    by_key_.erase(found);
    return nullptr;
  }
  entries_.splice(entries_.begin(), entries_, found->second);
  return {entry, entry->model.get()};
}

Result<std::shared_ptr<Model::State>> Runtime::Operators::add(std::string_view key,
                                                              std::shared_ptr<Model::State> model) {
  const auto entry = std::make_shared<Entry>(Entry{std::string(key), std::move(model)});
  {
    const std::lock_guard observing(observing_);
    if (std::shared_ptr<Model::State> earlier = find(key)) return earlier;
    CUELIGHT_TRY(attach(*entry));
    const std::lock_guard lock(mutex_);
    entries_.push_front(entry);
    by_key_.emplace(entry->key, entries_.begin());
  }
  evict(kCapacity, kEvictionProbes);
  return std::shared_ptr<Model::State>(entry, entry->model.get());
}

// A run begins only through a handle, and handles come only from a holder or under `mutex_`.
bool Runtime::Operators::is_in_use(const std::shared_ptr<Entry>& entry) {
  return entry.use_count() > 1 || !entry->model->calls.is_empty();
}

void Runtime::Operators::evict(size_t target_size, size_t probes) {
  Entries evicted;  // They end outside the locks.
  {
    const std::lock_guard lock(mutex_);
    for (probes = std::min(probes, entries_.size()); probes > 0 && entries_.size() > target_size; --probes) {
      const auto oldest = std::prev(entries_.end());
      if (is_in_use(*oldest)) {
        entries_.splice(entries_.begin(), entries_, oldest);
        continue;
      }
      const auto found = by_key_.find((*oldest)->key);
      if (found != by_key_.end() && found->second == oldest) by_key_.erase(found);
      evicted.splice(evicted.end(), entries_, oldest);
    }
  }
  for (const std::shared_ptr<Entry>& entry : evicted) {
    if (!entry->subscription) continue;
    const Status detached = entry->subscription->detach();
    const std::lock_guard observing(observing_);
    if (evicted_subscribers_) evicted_subscribers_ = detached;
  }
}

void Runtime::Operators::clear() { evict(0, SIZE_MAX); }

Status Runtime::Operators::attach(Entry& entry) const {
  if (!make_subscriber_ || entry.model->calls.is_closed()) return {};
  CUELIGHT_ASSIGN(std::shared_ptr<Subscriber> subscriber, make_subscriber_());
  CUELIGHT_ASSIGN(entry.subscription, Model(entry.model).attach(std::move(subscriber)));
  return {};
}

Status Runtime::Operators::observe(MakeSubscriber make) {
  Entries held;  // First, so that none is evicted while its subscription is used.
  std::vector<Subscription> earlier;
  Status status;
  const auto note = [&](const Status& next) {
    if (status) status = next;
  };
  {
    const std::lock_guard observing(observing_);
    {
      const std::lock_guard lock(mutex_);
      held = entries_;
    }
    make_subscriber_ = std::move(make);
    status = std::exchange(evicted_subscribers_, {});
    for (const std::shared_ptr<Entry>& entry : held) {
      if (entry->subscription) earlier.push_back(*std::exchange(entry->subscription, std::nullopt));
      note(attach(*entry));
    }
  }
  for (const Subscription& subscription : earlier) note(subscription.detach());
  return status;
}

}  // namespace cuelight
