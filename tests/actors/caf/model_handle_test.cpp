#include "cuelight/actors/caf/model_handle.h"

#include <capnp/serialize.h>
#include <gmock/gmock.h>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <future>

#include "actors/support/loading.h"
#include "cuelight/actors/observe/report_channel.h"

// A type of the host's own, with the first id that is free to programs.
struct HostNote {
  int32_t number = 0;
};
template <class Inspector>
typename Inspector::result_type inspect(Inspector& inspector, HostNote& note) {
  return inspector(note.number);
}
CAF_BEGIN_TYPE_ID_BLOCK(host, first_custom_type_id)
CAF_ADD_TYPE_ID(host, (HostNote))
CAF_END_TYPE_ID_BLOCK(host)

namespace cuelight::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr auto kHang = 120s;  // Only so that a hang ends.

Plan negation() {
  GraphBuilder builder;
  return builder.plan({builder.node("Neg", {builder.input("x", {-1})}, {}, "minus")});
}

Result<Interest> all_outputs(const ObservedModel& model) {
  Interest interest;
  for (const NodeId node : model.graph->nodes.ids()) interest.nodes[node].outputs = {true};
  return interest;
}

RunRequest run_of(const Tensor& input, const RunOptions& options = {}) { return {{{"x", input}}, options}; }
RunRequest endless_run(const RunOptions& options = {}) {
  return run_of(random_floats({kEndlessRows, 256}, 1), options);
}

std::chrono::nanoseconds cpu_time(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// An actor on the host's scheduler.
class HostActor final : public caf::event_based_actor {
 public:
  using Make = std::function<caf::behavior(caf::event_based_actor*)>;
  HostActor(caf::actor_config& config, Make make) : event_based_actor(config), make_(std::move(make)) {}
  caf::behavior make_behavior() override { return make_(this); }

 private:
  Make make_;
};

// With one thread, which sleeps when it is idle.
struct HostConfig : caf::actor_system_config {
  HostConfig() {
    set("scheduler.max-threads", 1).set("scheduler.policy", caf::atom("sharing"));
    add_message_types<caf::id_block::host>();
  }
};

class Handle : public testing::Test {
 protected:
  struct SchedulerSample {
    std::thread::id thread;
    std::chrono::nanoseconds cpu_time;
  };

  template <class T, class Request>
  Result<T> ask(const ModelHandle& model, Request request) {
    Result<T> result = Failure(Error());
    const auto fail = [&](const caf::error& error) { result = Failure(from_caf_error(error)); };
    auto answer = asker_->request(model, kHang, std::move(request));
    if constexpr (std::is_void_v<T>)
      answer.receive([&] { result = {}; }, fail);
    else
      answer.receive([&](T& value) { result = std::move(value); }, fail);
    return result;
  }

  // What comes next to `inbox_`, which gets the answers to what it sends.
  std::string next() {
    std::string heard = "nothing";
    inbox_->receive(
        [&](const Outputs&) { heard = "outputs"; },
        [&](const caf::error& error) { heard = "error: " + from_caf_error(error).message; },
        [&](const caf::down_msg& down) { heard = "down: " + from_caf_error(down.reason).message; },
        caf::after(kHang) >> [] {});
    return heard;
  }

  // Taken on the scheduler's thread.
  SchedulerSample sample_scheduler() {
    SchedulerSample sample{};
    const caf::actor taker = spawn([&](auto*) -> caf::behavior {
      return {[&](HostNote) { sample = {std::this_thread::get_id(), cpu_time(CLOCK_THREAD_CPUTIME_ID)}; }};
    });
    asker_->request(taker, kHang, HostNote{})
        .receive([] {}, [](const caf::error&) { FAIL() << "it is stuck"; });
    return sample;
  }

  caf::actor spawn(HostActor::Make make) { return system_.spawn<HostActor>(std::move(make)); }
  // It answers no report, and tells when it has its first.
  caf::actor spawn_silent(std::promise<void>& has_report) {
    return spawn([&](auto* self) -> caf::behavior {
      return {[&, self](const NodeReport&) {
        self->make_response_promise();
        has_report.set_value();
      }};
    });
  }
  ModelHandle serve(const Model& model) {
    ModelHandle handle = spawn_model(system_, model);
    inbox_->monitor(handle);
    return handle;
  }
  ModelHandle serve(const Plan& plan) { return serve(load(runtime_with(1), plan)); }

  HostConfig config_;
  caf::actor_system system_{config_};
  caf::scoped_actor asker_{system_};
  caf::scoped_actor inbox_{system_};
};

TEST_F(Handle, APublishedHandleServesOthersUntilItGoesDown) {
  const ScratchFolder folder;
  must(make_keys(folder / "keys"));
  const ModelHandle own = serve(negation());
  const std::string address =
      must(ask<Published>(own, PublishRequest{{"minus", "127.0.0.1:0", folder / "keys"}})).address;
  const ClusterOptions there{.workers = {address}, .keys = folder / "keys"};

  const ModelHandle remote = connect_model(system_, "minus", there);
  EXPECT_EQ(must(ask<ModelInfo>(remote, InfoRequest{})).nodes, 1);
  EXPECT_TRUE(same_bits(must(ask<Outputs>(remote, run_of(floats({2}, {1, -2}))))[0], floats({2}, {-1, 2})));
  EXPECT_THAT(
      error_of(ask<ObservedModel>(remote, AttachRequest{.subscriber = caf::actor_cast<caf::actor>(inbox_)})),
      HasSubstr("observe it there"));
  EXPECT_THAT(error_of(ask<ModelInfo>(connect_model(system_, "plus", there), InfoRequest{})),
              HasSubstr("no model named 'plus', only 'minus'"));

  const Runtime other = must(Runtime::create({.threads = 1, .log_level = LogLevel::kOff, .cluster = there}));
  EXPECT_THAT([&] { load(other, negation()); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("it is no worker")));
  EXPECT_THAT(error_of(other.forget("minus")), HasSubstr("it is no worker"));

  must(ask<void>(own, UnloadRequest{}));
  EXPECT_FALSE(ask<Outputs>(remote, run_of(floats({1}, {1}))));
}

TEST(Publications, AnUnloadCancelsTheRunsOfOtherPrograms) {
  const ScratchFolder folder;
  must(make_keys(folder / "keys"));
  const Model model = load(runtime_with(1), slow_plan());
  const Publication publication = must(Publication::start(model, {"slow", "127.0.0.1:0", folder / "keys"}));
  const RuntimeOptions options{.threads = 1,
                               .cluster = {.workers = {publication.address()}, .keys = folder / "keys"}};
  const Model remote = must(must(Runtime::create(options)).connect("slow"));
  const PendingRun pending = remote.submit(endless_run().inputs);
  while (must(worker_status(publication.address(), {.cluster = {.keys = folder / "keys"}})).busy_cores == 0)
    std::this_thread::yield();
  model.unload(Model::Runs::kCancel);
  EXPECT_EQ(kind_of(pending.get()), ErrorKind::kCancelled);
}

TEST(Publications, AModelThatIsItselfOnWorkersCanBePublished) {
  const ScratchFolder folder;
  must(make_keys(folder / "keys"));
  const auto at = [&](const std::string& address) {
    return must(Runtime::create({.threads = 1, .cluster = {.workers = {address}, .keys = folder / "keys"}}));
  };
  const Worker worker = must(Worker::start(
      {.listen = "127.0.0.1:0", .runtime = {.threads = 1, .cluster = {.keys = folder / "keys"}}}));
  const Publication publication = must(
      Publication::start(load(at(worker.address()), negation()), {"minus", "127.0.0.1:0", folder / "keys"}));
  const Model model = must(at(publication.address()).connect("minus"));
  const RunRequest request = run_of(floats({2}, {1, -2}));
  EXPECT_TRUE(same_bits(must(model.run(request.inputs))[0], floats({2}, {-1, 2})));
  EXPECT_EQ(must(model.describe(request.inputs)).steps.size(), 1);
}

TEST_F(Handle, AnswersWithTheBitsOfInfinitiesAndNaNInTheCallersBuffer) {
  const ModelHandle model = serve(negation());
  EXPECT_EQ(must(ask<ModelInfo>(model, InfoRequest{})).inputs.at(0).name, "x");
  std::array<float, 3> buffer{};
  const RunOptions options{.outputs = {{"minus", std::as_writable_bytes(std::span(buffer))}}};
  const Outputs outputs = must(ask<Outputs>(model, run_of(floats({3}, {1, INFINITY, NAN}), options)));
  EXPECT_EQ(outputs.at(0).values<float>().data(), buffer.data());
  EXPECT_THAT(buffer, ElementsAre(-1, -INFINITY, testing::IsNan()));
}

TEST_F(Handle, ErrorsKeepTheirKindAndMessageAndItGoesOn) {
  const ModelHandle model = serve(slow_plan());
  const auto wrong = ask<Outputs>(model, run_of(floats({1}, {1})));
  EXPECT_EQ(kind_of(wrong), ErrorKind::kInvalid);
  EXPECT_THAT(error_of(wrong), HasSubstr("input 'x'"));
  const auto late = ask<Outputs>(model, endless_run({.timeout = 20ms}));
  EXPECT_EQ(kind_of(late), ErrorKind::kTimedOut);
  EXPECT_THAT(error_of(late), HasSubstr("deadline of 0.02 s"));
  caf::anon_send(caf::actor_cast<caf::actor>(model), caf::make_error(caf::sec::runtime_error));
  EXPECT_TRUE(ask<Outputs>(model, run_of(random_floats({1, 256}, 1))));
}

TEST_F(Handle, AStateChangesOnlyInRunsThatAreAnsweredWithOutputs) {
  GraphBuilder builder;
  const ValueId sum =
      builder.node("Add", {builder.input("x", {1}), builder.input("past", {1})}, {}, "present");
  const Runtime runtime = runtime_with(1);
  const StateTensor count = must(runtime.make_state("count", floats({1}, {0})));
  const ModelHandle model =
      serve(load(runtime, builder.plan({sum}), {.states = {{"past", "present", count}}}));
  int completed = 0;
  // Ever later, so that stops come before, in and after their runs.
  for (auto delay = 100ns; completed < 30; delay += delay / 20) {
    std::stop_source stop;
    inbox_->send(model, run_of(floats({1}, {1}), {.cancel = stop.get_token()}));
    for (const auto end = std::chrono::steady_clock::now() + delay; std::chrono::steady_clock::now() < end;)
      std::this_thread::yield();
    stop.request_stop();
    const std::string answer = next();
    ASSERT_THAT(answer, testing::AnyOf("outputs", HasSubstr("cancelled")));
    completed += answer == "outputs";
    ASSERT_THAT(values_of<float>(must(count.read())), ElementsAre(completed));
  }
}

TEST_F(Handle, TheSchedulerStaysFreeWhileItLoadsComputesAndLetsGo) {
  std::promise<void> may_load;
  std::promise<std::thread::id> runtime_ended_on;
  ModelHandle model = spawn_model(system_, [&]() -> Result<Model> {
    may_load.get_future().wait();
    auto state = must(Runtime::State::create({.threads = 1}));
    const auto end = [&, state](Runtime::State*) mutable {
      state.reset();
      runtime_ended_on.set_value(std::this_thread::get_id());
    };
    return load(Runtime({state.get(), end}), slow_plan());
  });
  std::stop_source stop;
  inbox_->send(model, endless_run({.cancel = stop.get_token()}));
  const SchedulerSample before = sample_scheduler();
  const auto process_before = cpu_time(CLOCK_PROCESS_CPUTIME_ID);
  may_load.set_value();
  must(ask<ModelInfo>(model, InfoRequest{}));
  const auto loaded = cpu_time(CLOCK_PROCESS_CPUTIME_ID);
  while (cpu_time(CLOCK_PROCESS_CPUTIME_ID) - loaded < 500ms) {
    std::this_thread::sleep_for(50ms);
    sample_scheduler();
  }
  EXPECT_LT((sample_scheduler().cpu_time - before.cpu_time) * 10,
            cpu_time(CLOCK_PROCESS_CPUTIME_ID) - process_before);
  stop.request_stop();
  EXPECT_THAT(next(), HasSubstr("cancelled"));

  // The last handle is dropped on the scheduler's thread.
  spawn([last = std::exchange(model, nullptr)](auto*) mutable {
    last = nullptr;
    return caf::behavior();
  });
  EXPECT_NE(runtime_ended_on.get_future().get(), before.thread);
}

TEST_F(Handle, AFailedLoadAnswersItsRequestsAndIsTheReason) {
  std::promise<void> may_load;
  const ModelHandle model = spawn_model(system_, [&] {
    may_load.get_future().wait();
    return runtime_with(1).load("nowhere.onnx");
  });
  inbox_->monitor(model);
  inbox_->send(model, InfoRequest{});
  sample_scheduler();
  may_load.set_value();
  EXPECT_THAT(next(), testing::ContainsRegex("^error: .*nowhere.onnx"));
  EXPECT_THAT(next(), testing::ContainsRegex("^down: .*nowhere.onnx"));
  EXPECT_EQ(kind_of(ask<ModelInfo>(model, InfoRequest{})), ErrorKind::kUnavailable);
}

TEST_F(Handle, GoesDownAfterItsAnswersWhenTheModelIsUnloaded) {
  for (const bool is_by_request : {true, false}) {
    const Model loaded = load(runtime_with(1), slow_plan());
    const ModelHandle model = serve(loaded);
    for (int run = 0; run < 3; ++run) inbox_->send(model, run_of(random_floats({1, 256}, 1)));
    must(ask<ModelInfo>(model, InfoRequest{}));
    is_by_request ? must(ask<void>(model, UnloadRequest{})) : loaded.unload();
    for (int run = 0; run < 3; ++run) EXPECT_EQ(next(), "outputs");
    EXPECT_EQ(next(), "down: the model has been unloaded");
    serve(loaded);
    inbox_->receive([](const caf::down_msg&) {}, caf::after(kHang) >> [] { FAIL() << "it stays up"; });
  }
}

TEST_F(Handle, AnExitCancelsItsRunsAndLeavesTheModelToOthers) {
  const Model loaded = load(runtime_with(1), slow_plan());
  const ModelHandle model = serve(loaded);
  for (int run = 0; run < 2; ++run) inbox_->send(model, endless_run());
  inbox_->send_exit(model, to_caf_error({ErrorKind::kCancelled, "closing time"}));
  for (int run = 0; run < 2; ++run) EXPECT_THAT(next(), testing::ContainsRegex("^error: .*cancelled"));
  EXPECT_EQ(next(), "down: closing time");
  EXPECT_TRUE(run(loaded, random_floats({1, 256}, 1)));

  const ModelHandle victim = serve(loaded);
  inbox_->send(victim, endless_run());
  inbox_->send_exit(victim, caf::exit_reason::kill);
  EXPECT_THAT((std::vector{next(), next()}),
              testing::UnorderedElementsAre(HasSubstr("kill"), HasSubstr("cancelled")));
}

TEST_F(Handle, ASubscriberGetsStructsOrFramesUntilItIsDetached) {
  const ModelHandle model = serve(negation());
  for (const auto form : {AttachRequest::Form::kStructs, AttachRequest::Form::kFrames}) {
    std::vector<std::string> heard;
    const caf::actor subscriber = spawn([&](auto*) -> caf::behavior {
      const auto hear_node = [&](const Tensor& output) {
        heard.push_back(fmt::format("{}", output.as_double(0)));
      };
      if (form == AttachRequest::Form::kStructs) {
        return {[=](const NodeReport& report) { hear_node(report.outputs.at(0).tensor); },
                [&](const RunReport& report) { heard.push_back(fmt::format("run {}", report.run)); }};
      }
      return {[&, hear_node](const ReportFrame& frame) {
        const auto words = frame.frame.words();
        capnp::FlatArrayMessageReader reader(
            {reinterpret_cast<const capnp::word*>(words.data()), words.size()});
        const auto report = reader.getRoot<wire::Report>();
        report.isNodeRan() ? hear_node(frame.cargo.at(0))
                           : heard.push_back(fmt::format("run {}", report.getRun()));
      }};
    });
    const ObservedModel observed =
        must(ask<ObservedModel>(model, AttachRequest{subscriber, all_outputs, form}));
    EXPECT_EQ(observed.graph->nodes.size(), 1);
    EXPECT_THAT(error_of(ask<ObservedModel>(model, AttachRequest{subscriber})),
                HasSubstr("already attached"));
    for (const float value : {2.0F, INFINITY}) must(ask<Outputs>(model, run_of(floats({1}, {value}))));
    must(ask<void>(model, DetachRequest{subscriber}));
    must(ask<Outputs>(model, run_of(floats({1}, {3}))));
    EXPECT_THAT(heard, ElementsAre("-2", "run 0", "-inf", "run 1"));
    EXPECT_THAT(error_of(ask<void>(model, DetachRequest{subscriber})), HasSubstr("not attached"));
  }
}

TEST_F(Handle, ARefusedSubscriberMayTryAgain) {
  const ModelHandle model = serve(negation());
  const auto subscriber = caf::actor_cast<caf::actor>(inbox_);
  const auto refuse = [](const ObservedModel&) -> Result<Interest> { return invalid("no such layer"); };
  EXPECT_THAT(error_of(ask<ObservedModel>(model, AttachRequest{})), HasSubstr("must be an actor"));
  EXPECT_EQ(error_of(ask<ObservedModel>(model, AttachRequest{subscriber, refuse})), "no such layer");
  EXPECT_THAT(error_of(ask<ObservedModel>(model, AttachRequest{.subscriber = subscriber, .patience = 0s})),
              HasSubstr("patience"));
  EXPECT_TRUE(ask<ObservedModel>(model, AttachRequest{subscriber}));
}

TEST_F(Handle, ASilentSubscriberHoldsRunsBackUntilItDiesOrTheHandleExits) {
  const Tensor large = random_floats({ReportChannel::kCreditBytes / sizeof(float)}, 1);
  for (const bool subscriber_dies : {true, false}) {
    const ModelHandle model = serve(negation());
    std::promise<void> has_report;
    const caf::actor subscriber = spawn_silent(has_report);
    must(ask<ObservedModel>(
        model, AttachRequest{.subscriber = subscriber, .interest = all_outputs, .patience = 1h}));
    inbox_->send(model, run_of(large));
    has_report.get_future().wait();
    inbox_->receive([](const Outputs&) { FAIL() << "the run went on"; }, caf::after(200ms) >> [] {});
    sample_scheduler();

    if (subscriber_dies) {
      inbox_->send_exit(subscriber, caf::exit_reason::user_shutdown);
      EXPECT_EQ(next(), "outputs");
      EXPECT_TRUE(ask<Outputs>(model, run_of(large)));
      EXPECT_THAT(error_of(ask<void>(model, DetachRequest{subscriber})), HasSubstr("not attached"));
    }
    inbox_->send_exit(model, caf::exit_reason::user_shutdown);
    if (!subscriber_dies) {
      EXPECT_THAT(next(), testing::AnyOf("outputs", HasSubstr("cancelled")));
    }
    EXPECT_THAT(next(), HasSubstr("user_shutdown"));
  }
}

TEST_F(Handle, ALateAnswerOrAnErrorEndsTheReportsAndDetachTellsWhy) {
  const ModelHandle model = serve(negation());
  std::promise<void> has_report;
  const caf::actor silent = spawn_silent(has_report);
  const caf::actor failing = spawn([](auto*) -> caf::behavior {
    return {[](const RunReport&) -> caf::result<void> {
      return to_caf_error({ErrorKind::kUnavailable, "disk full"});
    }};
  });
  must(ask<ObservedModel>(model,
                          AttachRequest{.subscriber = silent, .interest = all_outputs, .patience = 20ms}));
  must(ask<ObservedModel>(model, AttachRequest{failing}));
  for (int run = 0; run < 3; ++run) must(ask<Outputs>(model, run_of(floats({1}, {1}))));
  EXPECT_THAT(error_of(ask<void>(model, DetachRequest{silent})), HasSubstr("within 20 ms"));
  EXPECT_EQ(error_of(ask<void>(model, DetachRequest{failing})), "disk full");
  has_report.get_future().wait();
}

}  // namespace
}  // namespace cuelight::test
