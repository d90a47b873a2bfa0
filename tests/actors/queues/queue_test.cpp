#include "cuelight/actors/queue.h"

#include <gmock/gmock.h>

#include <future>

#include "actors/link/link_rig.h"
#include "actors/support/small_cluster.h"

namespace cuelight::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

const WaitOptions kUnlessHung{.timeout = 60s};
const WaitOptions kBriefly{.timeout = 50ms};

Tensor one_float(float value) { return floats({1}, {value}); }
Queue queue_of(size_t capacity) { return must(Queue::create(capacity)); }

// Each item's first value or "failed: WHY", and then "end" or "broken: WHY".
std::vector<std::string> drain(const Queue& queue) {
  for (std::vector<std::string> seen;;) {
    const Result<QueueItem> item = queue.pop(kUnlessHung);
    if (item && !item->is_end) {
      seen.push_back(item->tensor ? fmt::format("{}", item->tensor->as_double(0))
                                  : "failed: " + error_of(item->tensor));
      continue;
    }
    seen.push_back(item ? "end" : "broken: " + error_of(item));
    return seen;
  }
}

Queue closed_queue_of(const std::vector<Tensor>& tensors) {
  Queue queue = queue_of(tensors.size());
  for (const Tensor& tensor : tensors) must(queue.push(tensor));
  must(queue.close());
  return queue;
}

Model one_node(const Runtime& runtime, const std::string& op, size_t inputs = 1) {
  return must(runtime.load_operator({.op = op}, std::vector<std::optional<DType>>(inputs, DType::kFloat32)));
}

// Pushes 0, 1 and so on, and checks that it takes no more.
void fill_with(const Queue& queue, int count) {
  for (int number = 0; number < count; ++number) must(queue.push(one_float(number), kUnlessHung));
  EXPECT_EQ(kind_of(queue.push(one_float(-1), kBriefly)), ErrorKind::kTimedOut);
}

// The two ends of a queue: one handle, or two over TLS.
class QueueEnds : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    must(make_keys(folder_ / "keys"));
    options_.cluster.keys = folder_ / "keys";
    popping_ = must(GetParam() ? Queue::offer(2, "127.0.0.1:0", options_) : Queue::create(2));
    pushing_ = GetParam() ? must(Queue::connect(popping_->address(), options_)) : popping_;
  }

  ScratchFolder folder_;
  RuntimeOptions options_;
  std::optional<Queue> popping_;
  std::optional<Queue> pushing_;
};

TEST_P(QueueEnds, HoldItsCapacityAndDeliverWhatCameBeforeTheClose) {
  EXPECT_FALSE(must(popping_->try_pop()));
  EXPECT_EQ(kind_of(popping_->pop({.timeout = 1ms})), ErrorKind::kTimedOut);
  fill_with(*pushing_, 2);
  EXPECT_FALSE(must(pushing_->try_push(one_float(9))));
  EXPECT_EQ(must(popping_->pop(kUnlessHung)).tensor->as_double(0), 0);
  float borrowed = 2;
  must(pushing_->push({{DType::kFloat32, {1}}, &borrowed}, kUnlessHung));
  borrowed = 7;
  must(pushing_->close(kUnlessHung));
  EXPECT_THAT(error_of(pushing_->push(one_float(3))), HasSubstr("closed"));
  pushing_->abort("too late");
  pushing_.reset();
  EXPECT_THAT(drain(*popping_), ElementsAre("1", "2", "end"));
  EXPECT_TRUE(must(popping_->try_pop()).value().is_end);
}

TEST_P(QueueEnds, GiveUpAWaitAtAStop) {
  std::stop_source stop;
  auto popped = std::async([&] { return popping_->pop({.cancel = stop.get_token()}); });
  EXPECT_EQ(popped.wait_for(20ms), std::future_status::timeout);
  stop.request_stop();
  EXPECT_EQ(kind_of(popped.get()), ErrorKind::kCancelled);
  EXPECT_EQ(kind_of(pushing_->push(one_float(1), {.cancel = stop.get_token()})), ErrorKind::kCancelled);
}

TEST_P(QueueEnds, TellTheConsumerOfAnAbortAfterTheItems) {
  must(pushing_->push(one_float(4), kUnlessHung));
  pushing_->abort("no more film");
  EXPECT_THAT(drain(*popping_), ElementsAre("4", AllOf(HasSubstr("broken"), HasSubstr("no more film"))));
}

TEST_P(QueueEnds, FreeAWaitingProducerAtAnAbort) {
  fill_with(*pushing_, 2);
  auto pushed = std::async([&] { return pushing_->push(one_float(2), kUnlessHung); });
  popping_->abort("seen enough");
  EXPECT_THAT(error_of(pushed.get()), HasSubstr("seen enough"));
  EXPECT_THAT(error_of(pushing_->close()), HasSubstr("seen enough"));
}

TEST_P(QueueEnds, RefuseTensorsThatAreNone) {
  EXPECT_THAT(error_of(pushing_->push({{DType::kFloat32, {2}}, nullptr})), HasSubstr("no memory"));
  EXPECT_EQ(kind_of(pushing_->push({{DType::kFloat32, {-2}}, nullptr})), ErrorKind::kInvalid);
  must(pushing_->push(Tensor(), kUnlessHung));
  EXPECT_EQ(must(popping_->pop(kUnlessHung)).tensor->size(), 0);
}

TEST_P(QueueEnds, ChainTwoModelsWhichHoldBackTheProducer) {
  const Runtime runtime = runtime_with(2);
  const Queue first = queue_of(1);
  const Queue last = queue_of(1);
  const QueueBinding negating = must(
      QueueBinding::start(one_node(runtime, "Neg"), {{"", first}}, {{"", *pushing_}}, {.runs_in_flight = 3}));
  const QueueBinding restoring =
      must(QueueBinding::start(one_node(runtime, "Abs"), {{"", *popping_}}, {{"", last}}));
  constexpr int kHeld = 1 + 3 + 2 + 4 + 1;
  fill_with(first, kHeld);

  auto seen = std::async([&] { return drain(last); });
  std::vector<std::string> expected;
  for (int number = 0; number < 300; ++number) {
    // Long runs among short ones, so that they end out of order.
    const std::vector<float> values(number % 7 == 0 ? 300'000 : 1, static_cast<float>(number));
    if (number >= kHeld) must(first.push(floats({std::ssize(values)}, values), kUnlessHung));
    expected.push_back(std::to_string(number));
  }
  must(first.close());
  expected.emplace_back("end");
  EXPECT_EQ(seen.get(), expected);
  must(negating.wait(kUnlessHung));
  must(restoring.wait(kUnlessHung));
}

TEST_P(QueueEnds, PassOnAFailureInItsPlaceAndKeepOtherInputsAligned) {
  const Runtime runtime = runtime_with(1);
  const Queue source = closed_queue_of({one_float(1), int64s({1}, {2}), one_float(3)});
  const Queue others = closed_queue_of({one_float(10), one_float(20), one_float(30)});
  const Queue copy = queue_of(3);
  const Queue sums = queue_of(3);
  const auto negating = must(
      QueueBinding::start(one_node(runtime, "Neg"), {{"", source}}, {{"", *pushing_}, {"output0", copy}}));
  const auto adding = must(QueueBinding::start(one_node(runtime, "Add", 2),
                                               {{"input1", *popping_}, {"input0", others}}, {{"", sums}}));
  const auto failure = AllOf(HasSubstr("failed: model 'Neg', item 1: "), HasSubstr("int64"));
  EXPECT_THAT(drain(sums), ElementsAre("9", failure, "27", "end"));
  EXPECT_THAT(drain(copy), ElementsAre("-1", failure, "-3", "end"));
}

TEST_P(QueueEnds, CarryABreakUpAnIdleChain) {
  const Queue first = queue_of(1);
  const auto binding =
      must(QueueBinding::start(one_node(runtime_with(1), "Neg"), {{"", first}}, {{"", *pushing_}}));
  EXPECT_EQ(kind_of(binding.wait({.timeout = 1ms})), ErrorKind::kTimedOut);
  popping_->abort("seen enough");
  EXPECT_THAT(error_of(binding.wait(kUnlessHung)), HasSubstr("seen enough"));
  EXPECT_THAT(error_of(first.push(one_float(1))), HasSubstr("seen enough"));
}

TEST_P(QueueEnds, LetABindingEndWhileTheyAreFull) {
  const Queue first = queue_of(1);
  {
    const auto binding =
        must(QueueBinding::start(one_node(runtime_with(1), "Abs"), {{"", first}}, {{"", *pushing_}}));
    fill_with(first, 1 + 4 + 2);
  }
  const auto stopped = HasSubstr("the queues of model 'Abs' were stopped");
  EXPECT_THAT(drain(*popping_), ElementsAre("0", "1", stopped));
  EXPECT_THAT(drain(first), ElementsAre("6", stopped));
}

INSTANTIATE_TEST_SUITE_P(Queues, QueueEnds, testing::Bool(),
                         [](const auto& over_tls) { return over_tls.param ? "OverTls" : "InOneProcess"; });

class LinkedQueue : public QueueEnds {};

TEST_P(LinkedQueue, HasOneProducerAndOneConsumer) {
  EXPECT_THAT(error_of(Queue::connect(popping_->address(), options_)), HasSubstr("it takes one producer"));
  EXPECT_THAT(error_of(Queue::offer(1, popping_->address(), options_)), HasSubstr("cannot listen"));
  EXPECT_THAT(error_of(Queue::connect("nowhere", options_)), HasSubstr("HOST:PORT"));
  EXPECT_THAT(error_of(popping_->push(one_float(1))), HasSubstr("only the process that connects"));
  EXPECT_THAT(error_of(pushing_->pop()), HasSubstr("only the process that offers"));
  EXPECT_FALSE(worker_status(popping_->address(), options_));
  must(pushing_->push(one_float(1), kUnlessHung));
  pushing_.reset();
  EXPECT_THAT(drain(*popping_), ElementsAre("1", AllOf(HasSubstr("the producer at 127.0.0.1:"),
                                                       HasSubstr("let go of the queue"))));
}

TEST_P(LinkedQueue, TellsItsProducerThatItHasGone) {
  fill_with(*pushing_, 2);
  popping_.reset();
  EXPECT_THAT(error_of(pushing_->push(one_float(2), kUnlessHung)),
              HasSubstr("the queue at " + pushing_->address() + ": it let go"));
}

TEST_P(LinkedQueue, BreaksAtAnItemWithoutCredit) {
  const Queue queue = must(Queue::offer(1, "127.0.0.1:0", options_));
  LinkEnd end(folder_ / "keys");
  const ActorRef link = end.network->dial(queue.address(), end.owner);
  link.send(make_frame({}, [](auto out) { out.setOpenQueue(); }));
  for (const float value : {1.0F, 2.0F}) {
    link.send(make_frame(
        {}, [](auto out) { out.initQueueItem(); }, std::make_shared<Payload>(std::vector{one_float(value)})));
  }
  while (!end.next().text().starts_with("down")) continue;
  EXPECT_THAT(drain(queue), ElementsAre("1", HasSubstr("more items than the queue had room for")));
}

INSTANTIATE_TEST_SUITE_P(Queues, LinkedQueue, testing::Values(true));

TEST(QueueBindings, BreakWhenOneInputEndsBeforeAnother) {
  const Queue longer = queue_of(2);
  const Queue sums = queue_of(2);
  fill_with(longer, 2);
  const auto binding =
      must(QueueBinding::start(one_node(runtime_with(1), "Add", 2),
                               {{"", closed_queue_of({one_float(5)})}, {"", longer}}, {{"", sums}}));
  const auto uneven = HasSubstr("input 'input0' ended after 1 items, but that of 'input1' has more");
  EXPECT_THAT(drain(sums), ElementsAre("5", uneven));
  EXPECT_THAT(error_of(longer.push(one_float(1))), uneven);
}

TEST(QueueBindings, SeeOneInputBreakWhileAnotherIsEmpty) {
  const Queue second = queue_of(1);
  const auto binding =
      must(QueueBinding::start(one_node(runtime_with(1), "Add", 2), {{"", queue_of(1)}, {"", second}}, {}));
  second.abort("no more film");
  EXPECT_THAT(error_of(binding.wait(kUnlessHung)), HasSubstr("no more film"));
}

TEST(QueueBindings, EndAtAFailureThatNoQueueCanTake) {
  const auto binding = must(
      QueueBinding::start(one_node(runtime_with(1), "Neg"), {{"", closed_queue_of({int64s({1}, {1})})}}, {}));
  EXPECT_THAT(error_of(binding.wait(kUnlessHung)), HasSubstr("model 'Neg', item 0"));
}

TEST(QueueBindings, CutLongRunsShortAtAStopOrTheirDeadline) {
  const Model model = load(runtime_with(2), slow_plan());
  const Tensor endless = random_floats({kEndlessRows, 256}, 1);
  const Queue timed_output = queue_of(1);
  const auto timed = must(QueueBinding::start(model, {{"x", closed_queue_of({endless})}},
                                              {{"", timed_output}}, {.timeout = 20ms}));
  EXPECT_EQ(kind_of(must(timed_output.pop(kUnlessHung)).tensor), ErrorKind::kTimedOut);

  const Queue first = queue_of(1);
  const Queue last = queue_of(1);
  const auto binding = must(QueueBinding::start(model, {{"x", first}}, {{"", last}}));
  for (int pushes = 0; pushes < 3; ++pushes) must(first.push(endless, kUnlessHung));
  binding.stop();
  EXPECT_THAT(drain(last), ElementsAre(HasSubstr("were stopped")));
}

TEST(QueueBindings, KeepAStateInOrderHereAndOnWorkers) {
  GraphBuilder builder;
  const ValueId past = builder.input("past", {1});
  const ValueId doubled = builder.node("Mul", {past, builder.constant(one_float(2))});
  const ValueId present = builder.node("Add", {doubled, builder.input("x", {1})}, {}, "present");
  const Plan plan = builder.plan({present, builder.node("Neg", {present})});
  const SmallCluster cluster(std::nullopt);
  for (const bool is_on_workers : {false, true}) {
    const StateTensor sum = must(Runtime(cluster.state).make_state("sum", one_float(0)));
    const ModelOptions options{.placement = Spread::kReplicate, .states = {{"past", "present", sum}}};
    const Model model = is_on_workers
                            ? must(cluster.place(plan, options))
                            : Model(must(Model::State::create(cluster.state, plan, "sum", options)));
    const Queue bits =
        closed_queue_of({one_float(1), one_float(0), int64s({1}, {1}), one_float(1), one_float(1)});
    const Queue numbers = queue_of(1);
    const auto binding = must(QueueBinding::start(model, {{"x", bits}}, {{"", numbers}}));
    EXPECT_THAT(drain(numbers), ElementsAre("-1", "-2", HasSubstr("failed"), "-5", "-11", "end"));
  }
}

TEST(QueueBindings, RefuseWhatCannotRun) {
  const Model add = one_node(runtime_with(1), "Add", 2);
  const Queue a = queue_of(1);
  const Queue b = queue_of(1);
  const auto refusal = [&](const std::vector<QueuePort>& inputs, const std::vector<QueuePort>& outputs = {}) {
    return error_of(QueueBinding::start(add, inputs, outputs));
  };
  EXPECT_THAT(refusal({{"", a}}), HasSubstr("model 'Add': input 'input1' has no queue"));
  EXPECT_THAT(refusal({{"imput0", a}}), HasSubstr("did you mean 'input0'"));
  EXPECT_THAT(refusal({{"input1", a}, {"", b}}), HasSubstr("two queues are given for input 'input1'"));
  EXPECT_THAT(refusal({{"", a}, {"", b}}, {{"", a}}), HasSubstr("a queue is given twice"));
  EXPECT_THAT(refusal({{"", a}, {"", b}}, {{"", queue_of(1)}, {"", queue_of(1)}}),
              HasSubstr("output queue 1"));
  EXPECT_THAT(error_of(QueueBinding::start(add, {{"", a}, {"", b}}, {}, {.runs_in_flight = 0})),
              HasSubstr("give 1 to"));
  EXPECT_THAT(error_of(Queue::create(0)), HasSubstr("at least 1"));
  must(a.push(one_float(1)));  // A refusal breaks no queue.
}

}  // namespace
}  // namespace cuelight::test
