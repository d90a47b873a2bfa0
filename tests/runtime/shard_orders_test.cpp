// Tries every order in which the devices of several shards can run the launches of two runs.

#include <gtest/gtest.h>

#include <set>

#include "cuelight/runtime/compiler/shards/shard_model.h"
#include "runtime/schedules.h"

namespace cuelight::test {
namespace {

// What a shard's step needs and gives: each an exchange, and the shard at its other end.
struct ShardStep {
  std::vector<std::pair<uint32_t, size_t>> awaits;
  std::vector<std::pair<uint32_t, size_t>> sends;
};
using ShardSteps = std::vector<std::vector<ShardStep>>;

// Products that read earlier ones at random, so that there are branches and tensors that are read late.
Plan tangled_products(unsigned seed) {
  constexpr int64_t kWidth = 192;
  std::mt19937 random(seed);
  GraphBuilder builder;
  std::vector<ValueId> values = {builder.input("x", {64, kWidth})};
  for (unsigned layer = 0; layer < 4; ++layer) {
    const ValueId weights = builder.constant(random_floats({kWidth, kWidth}, layer));
    values.push_back(
        builder.node("Softmax", {builder.node("MatMul", {values[random() % values.size()], weights})}));
  }
  return builder.plan({builder.node("Sum", values)});
}

ShardSteps exchanges_of(const Plan& plan, size_t count) {
  const Target target = target_with(1);
  ShardSteps shards;
  for (Part& part : must(shard_model(plan, std::vector<Host>(count), target, {.link = {0, 1e15}})).parts) {
    must(keep_own_weights(part.plan));
    const size_t own = shards.size();
    std::vector<ShardStep>& steps = shards.emplace_back();
    const Signature signature = {Fact{{DType::kFloat32, {64, 192}}}};
    for (const Step& step : must(make_program(part.plan, signature, target)).steps) {
      if (const auto* send = std::get_if<SendForm>(&step.form)) {
        steps.emplace_back();
        for (const uint32_t receiver : send->receivers)
          steps.back().sends.emplace_back(send->exchange.number, receiver);
      } else if (const auto* receive = std::get_if<ReceiveForm>(&step.form)) {
        steps.emplace_back();
        for (uint32_t sender = 0; sender < count; ++sender) {
          if (sender != own && receive->exchange.divided.width_of(sender) > 0)
            steps.back().awaits.emplace_back(receive->exchange.number, sender);
        }
      }
    }
  }
  return shards;
}

// Each device has one core. A state is how far each run has come on each shard.
bool two_runs_can_stall(const ShardSteps& shards, bool suspends) {
  const size_t count = shards.size();
  using State = std::vector<size_t>;
  const auto can_step = [&](const State& state, size_t run, size_t shard) {
    const size_t next = state[run * count + shard], others = state[(1 - run) * count + shard];
    if (next == shards[shard].size()) return false;
    if (!suspends && others > 0 && others < shards[shard].size())
      return false;  // The other run has the core.
    return std::ranges::all_of(shards[shard][next].awaits, [&](const auto& awaited) {
      return std::ranges::any_of(std::span(shards[awaited.second]).first(state[run * count + awaited.second]),
                                 [&](const ShardStep& done) {
                                   return std::ranges::count(done.sends, std::pair(awaited.first, shard));
                                 });
    });
  };
  std::set<State> seen;
  for (std::vector<State> open = {State(2 * count)}; !open.empty();) {
    const State state = std::move(open.back());
    open.pop_back();
    bool is_stuck = true, has_ended = true;
    for (size_t place = 0; place < state.size(); ++place) {
      has_ended &= state[place] == shards[place % count].size();
      if (!can_step(state, place / count, place % count)) continue;
      is_stuck = false;
      State next = state;
      ++next[place];
      if (seen.insert(next).second) open.push_back(std::move(next));
    }
    if (is_stuck && !has_ended) return true;
  }
  return false;
}

TEST(ShardOrders, NoOrderStallsBecauseALaunchThatWaitsGivesUpItsCores) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    for (const size_t count : {2, 3}) {
      SCOPED_TRACE(fmt::format("seed {} on {} shards", seed, count));
      const ShardSteps shards = exchanges_of(tangled_products(seed), count);
      ASSERT_EQ(shards.size(), count);
      EXPECT_FALSE(two_runs_can_stall(shards, true));
      EXPECT_TRUE(two_runs_can_stall(shards, false));
    }
  }
}

}  // namespace
}  // namespace cuelight::test
