#include "cuelight/actors/cluster/balancing.h"

namespace cuelight {
namespace {

using LatencyEstimate = std::optional<Latency::Seconds>;

// Replicas that differ by less count as equal and take turns, as noise alone makes such differences.
bool is_about_as_quick(Latency::Seconds time, Latency::Seconds best) {
  return time <= 1.5 * best + std::chrono::milliseconds(2);
}

// Those that have timed out count only if all have.
std::vector<Pipeline*> usable_replicas(std::span<Pipeline* const> replicas) {
  std::vector<Pipeline*> usable(replicas.begin(), replicas.end());
  if (!std::ranges::all_of(usable, &Pipeline::has_timed_out))
    std::erase_if(usable, std::mem_fn(&Pipeline::has_timed_out));
  return usable;
}

LatencyEstimate least_latency(std::span<Pipeline* const> replicas, size_t bytes) {
  LatencyEstimate least;
  for (const Pipeline* replica : replicas) {
    const LatencyEstimate own = replica->latency().estimate(bytes);
    if (own && (!least || *own < *least)) least = own;
  }
  return least;
}

void keep_the_quickest(std::vector<Pipeline*>& replicas, size_t bytes, size_t waiting) {
  const LatencyEstimate least = least_latency(replicas, bytes);
  if (!least) return;
  const Instant now = std::chrono::steady_clock::now();
  const auto time_to_answer = [&](const Pipeline* replica) {
    // Where there is no room, a slower replica helps if it is done before the whole queue would be.
    const size_t runs = replica->runs_in_flight() + 1 + (replica->has_room() ? 0 : waiting);
    const Latency::Seconds each = replica->latency().estimate(bytes).value_or(*least);
    // One that has just stalled shows only in the age of its runs.
    return std::max<Latency::Seconds>(each * static_cast<double>(runs),
                                      now - replica->busy_since().value_or(now));
  };
  const Latency::Seconds best = time_to_answer(std::ranges::min(replicas, {}, time_to_answer));
  std::erase_if(replicas,
                [&](const Pipeline* replica) { return !is_about_as_quick(time_to_answer(replica), best); });
}

}  // namespace

Pipeline* choose_replica(std::span<Pipeline* const> replicas, const RunQueue::Admitted& run, size_t waiting) {
  std::vector<Pipeline*> choice = usable_replicas(replicas);
  // A load asks each replica in turn for its schedules.
  if (choice.size() > 1 && !run.settings.schedule_only)
    keep_the_quickest(choice, input_bytes(run.request), waiting);
  std::erase_if(choice, std::not_fn(&Pipeline::has_room));
  const auto rank = [](const Pipeline* replica) { return std::pair(replica->load(), replica->last_run()); };
  return choice.empty() ? nullptr : std::ranges::min(choice, {}, rank);
}

void probe_slow_replicas(std::span<Pipeline* const> replicas, const RunQueue::Admitted& run) {
  const auto is_on_a_worker = [](const std::shared_ptr<RemoteValue>& state) { return state != nullptr; };
  if (run.settings.schedule_only || std::ranges::any_of(run.request.remote_states, is_on_a_worker) ||
      std::ranges::none_of(replicas, &Pipeline::can_be_probed))
    return;
  const size_t bytes = input_bytes(run.request);
  const LatencyEstimate least = least_latency(usable_replicas(replicas), bytes);
  for (Pipeline* replica : replicas) {
    const LatencyEstimate own = replica->latency().estimate(bytes);
    const bool is_slow = replica->has_timed_out() || (own && least && !is_about_as_quick(*own, *least));
    if (is_slow && replica->can_be_probed()) replica->probe(run);
  }
}

}  // namespace cuelight
