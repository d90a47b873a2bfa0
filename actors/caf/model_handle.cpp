#include "cuelight/actors/caf/model_handle.h"

#include <caf/actor_system.hpp>
#include <caf/blocking_actor.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>

#include "cuelight/actors/caf/actor_subscriber.h"
#include "cuelight/actors/caf/model_thread.h"
#include "cuelight/messages/protocol.h"

namespace cuelight {

class Facade;

// How other threads have something done in the facade.
struct FacadeTask {
  std::function<void(Facade&)> work;
};

}  // namespace cuelight

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::FacadeTask)

namespace cuelight {
namespace {

constexpr caf::atom_value kErrorCategory = caf::atom("cuelight");

void post_task(const caf::actor_addr& facade, std::function<void(Facade&)> work) {
  if (const auto alive = caf::actor_cast<caf::actor>(facade))
    caf::anon_send(alive, FacadeTask{std::move(work)});
}

}  // namespace

// A response promise may be kept only on its actor's thread, and only while that lives. This answers from any
// thread, also for an actor that was killed.
class FacadeReply {
 public:
  FacadeReply(caf::strong_actor_ptr self, const caf::response_promise& promise)
      : self_(std::move(self)), source_(promise.source()), stages_(promise.stages()), id_(promise.id()) {}

  template <class T>
  void send(Result<T> result) {
    if (!result) return send(caf::make_message(to_caf_error(result.error())));
    if constexpr (std::is_void_v<T>)
      send(caf::message());
    else
      send(caf::make_message(std::move(*result)));
  }

 private:
  // It keeps no handle, as it may outlive their system.
  void send(caf::message content) {
    FacadeReply last = std::move(*this);
    if (content.empty() && id_.is_async()) return;
    if (!last.stages_.empty()) {
      const caf::strong_actor_ptr next = std::move(last.stages_.back());
      last.stages_.pop_back();
      next->enqueue(
          caf::make_mailbox_element(last.source_, last.id_, std::move(last.stages_), std::move(content)),
          nullptr);
    } else if (last.source_) {
      last.source_->enqueue(last.self_, last.id_.response_id(), std::move(content), nullptr);
    }
  }

  caf::strong_actor_ptr self_;  // So the facade lives while it owes an answer.
  caf::strong_actor_ptr source_;
  caf::response_promise::forwarding_stack stages_;
  caf::message_id id_;
};

caf::message as_frame(ReportWriter& writer, const Report& report) {
  capnp::MallocMessageBuilder message;
  std::vector<Tensor> cargo = writer.write(message.initRoot<wire::Report>(), report);
  return caf::make_message(ReportFrame{to_frame(message, nullptr), std::move(cargo)});
}

caf::message as_struct(Report report) {
  return std::visit([](auto& kind) { return caf::make_message(std::move(kind)); }, report);
}

// The actor behind a ModelHandle. It is untyped, so that tasks stay out of the interface.
class Facade final : public caf::event_based_actor {
 public:
  Facade(caf::actor_config& config, std::shared_ptr<ModelThread> model_thread)
      : event_based_actor(config), model_thread_(std::move(model_thread)) {}

  const char* name() const override { return "cuelight.model"; }

  caf::behavior make_behavior() override {
    set_error_handler([](caf::error&) {});  // A stray error must not end it.
    set_exit_handler([this](caf::exit_msg& exit) {
      if (!exit.reason || exit_reason_) return;
      exit_reason_ = std::move(exit.reason);
      shut_down();
    });
    set_down_handler([this](const caf::down_msg& down) { subscriber_went_down(down.source); });
    return {
        [this](RunRequest& request) {
          model_thread_->run(std::move(request.inputs), std::move(request.options), answer_later<Outputs>());
        },
        [this](InfoRequest) { model_thread_->info(answer_later<ModelInfo>()); },
        [this](AttachRequest& request) { subscribe(std::move(request), answer_later<ObservedModel>()); },
        [this](const DetachRequest& request) {
          unsubscribe(request.subscriber.address(), answer_later<void>());
        },
        [this](UnloadRequest request) { model_thread_->unload(request.runs, answer_later<void>()); },
        [this](PublishRequest& request) {
          model_thread_->publish(std::move(request.options), [answer = answer_later<Published>()](
                                                                 const Result<std::string>& address) {
            answer(address.map([](const std::string& bound) { return Published{bound}; }));
          });
        },
        [this](const FacadeTask& task) { task.work(*this); },
    };
  }

  // Also when it is killed, or its last handle is dropped.
  bool cleanup(caf::error&& reason, caf::execution_unit* unit) override {
    shut_down();
    // A subscriber that nobody else holds must live to get its down message.
    const auto held = std::exchange(subscribers_, {});
    return event_based_actor::cleanup(std::move(reason), unit);
  }

  void model_thread_ended(const Error& reason) { quit(exit_reason_ ? exit_reason_ : to_caf_error(reason)); }

 private:
  struct Attached {
    caf::actor actor;
    std::shared_ptr<ActorSubscriber> adapter;
    bool is_leaving = false;
  };

  template <class T>
  ModelThread::Answer<T> answer_later() {
    return [reply = std::make_shared<FacadeReply>(ctrl(), make_response_promise())](Result<T> result) {
      reply->send(std::move(result));
    };
  }

  void shut_down() {
    for (const auto& [address, attached] : subscribers_)
      attached.adapter->answered(failure(ErrorKind::kCancelled, "the model's actor has been told to exit"));
    model_thread_->cancel_and_end();
  }

  void subscribe(AttachRequest request, const ModelThread::Answer<ObservedModel>& answer) {
    const caf::actor_addr to = request.subscriber.address();
    if (!request.subscriber || request.subscriber.node() != node())
      return answer(invalid("the subscriber must be an actor of the model's own actor system"));
    if (subscribers_.contains(to)) return answer(invalid("the actor is already attached to this model"));

    auto deliver = [self = address(), to, form = request.form,
                    writer = ReportWriter()](Report report) mutable {
      const caf::message content =
          form == AttachRequest::Form::kFrames ? as_frame(writer, report) : as_struct(std::move(report));
      post_task(self, [to, content](Facade& facade) { facade.forward(to, content); });
    };
    const auto adapter =
        std::make_shared<ActorSubscriber>(std::move(request.interest), request.patience, deliver);
    monitor(request.subscriber);
    subscribers_.emplace(to, Attached{std::move(request.subscriber), adapter});
    model_thread_->attach(adapter, [self = address(), to, adapter, answer](const Status& attached) {
      if (!attached) post_task(self, [to, adapter](Facade& facade) { facade.forget(to, adapter); });
      answer(attached.map([&] { return adapter->model(); }));
    });
  }

  void unsubscribe(const caf::actor_addr& subscriber, const ModelThread::Answer<void>& answer) {
    const auto found = subscribers_.find(subscriber);
    if (found == subscribers_.end() || std::exchange(found->second.is_leaving, true))
      return answer(invalid("the actor is not attached to this model"));
    const std::shared_ptr<ActorSubscriber>& adapter = found->second.adapter;
    model_thread_->detach(adapter, [self = address(), subscriber, adapter, answer](const Status& status) {
      post_task(self, [subscriber, adapter](Facade& facade) { facade.forget(subscriber, adapter); });
      answer(status);
    });
  }

  void forward(const caf::actor_addr& subscriber, const caf::message& report) {
    const auto found = subscribers_.find(subscriber);
    if (found == subscribers_.end()) return;
    const std::shared_ptr<ActorSubscriber>& adapter = found->second.adapter;
    request(found->second.actor, caf::infinite, report)
        .then([adapter] { adapter->answered({}); },
              [adapter](const caf::error& error) { adapter->answered(Failure(from_caf_error(error))); });
  }

  // A request is never answered by an actor that dies with its promise.
  void subscriber_went_down(const caf::actor_addr& subscriber) {
    const auto found = subscribers_.find(subscriber);
    if (found == subscribers_.end()) return;
    found->second.adapter->answered(unavailable("the subscriber has gone down"));
    unsubscribe(subscriber, [](const Status&) {});
  }

  // Unless it has been attached again since.
  void forget(const caf::actor_addr& subscriber, const std::shared_ptr<ActorSubscriber>& adapter) {
    adapter->answered(unavailable("the subscriber has been detached"));
    const auto found = subscribers_.find(subscriber);
    if (found == subscribers_.end() || found->second.adapter != adapter) return;
    demonitor(subscriber);
    subscribers_.erase(found);
  }

  std::shared_ptr<ModelThread> model_thread_;
  std::map<caf::actor_addr, Attached> subscribers_;
  caf::error exit_reason_;
};

namespace {

// The thread of a ModelThread. It is an actor, so that the system does not end before it.
class ModelThreadActor final : public caf::blocking_actor {
 public:
  ModelThreadActor(caf::actor_config& config, std::function<void()> work)
      : blocking_actor(config), work_(std::move(work)) {}

  const char* name() const override { return "cuelight.model_thread"; }
  void act() override { std::exchange(work_, nullptr)(); }

 private:
  std::function<void()> work_;
};

}  // namespace

ModelHandle spawn_model(caf::actor_system& system, std::function<Result<Model>()> load) {
  const auto model_thread = std::make_shared<ModelThread>();
  const caf::actor facade = system.spawn<Facade>(model_thread);
  system.spawn<ModelThreadActor>(
      std::function<void()>([model_thread, address = facade.address(), load = std::move(load)]() mutable {
        const Error reason = model_thread->serve(std::exchange(load, nullptr));
        post_task(address, [reason](Facade& served) { served.model_thread_ended(reason); });
      }));
  return caf::actor_cast<ModelHandle>(facade);
}

ModelHandle spawn_model(caf::actor_system& system, Model model) {
  return spawn_model(system, [model = std::move(model)]() -> Result<Model> { return model; });
}

ModelHandle connect_model(caf::actor_system& system, std::string name, ClusterOptions cluster) {
  return spawn_model(system, [name = std::move(name), cluster = std::move(cluster)]() -> Result<Model> {
    CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create({.threads = 1, .cluster = cluster}));
    return runtime.connect(name);
  });
}

// Codes begin at 1, as 0 is no error.
caf::error to_caf_error(const Error& error) {
  return {static_cast<uint8_t>(static_cast<int>(error.kind) + 1), kErrorCategory,
          caf::make_message(error.message)};
}

Error from_caf_error(const caf::error& error) {
  if (error && error.category() == kErrorCategory && error.context().match_elements<std::string>()) {
    return {std::min(static_cast<ErrorKind>(error.code() - 1), ErrorKind::kInternal),
            error.context().get_as<std::string>(0)};
  }
  return {error == caf::sec::request_timeout ? ErrorKind::kTimedOut : ErrorKind::kUnavailable,
          caf::to_string(error)};
}

}  // namespace cuelight
