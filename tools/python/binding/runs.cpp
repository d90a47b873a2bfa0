#include <condition_variable>
#include <deque>
#include <mutex>

#include "cuelight/runtime/graph/name_finder.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "module.h"

namespace cuelight::python {
namespace {

using namespace nb::literals;

[[noreturn]] void refuse_argument(Failure failure) {
  failure.value().cause = ErrorCause::kArgument;
  raise_error(failure.value());
}

std::string name_from(nb::handle name) {
  std::optional<std::string> bytes = bytes_of(name);
  if (!bytes || bytes->empty())
    refuse_argument(invalid("the name of an input or output must be a string, and not empty"));
  return std::move(*bytes);
}

// The arguments of one run.
class RunArguments {
 public:
  RunArguments(const ModelInfo& model, nb::handle output_names, nb::handle feed) {
    if (!output_names.is_none()) pick_outputs(model, output_names);
    // A list of its own, since to convert a value may run code that changes the mapping.
    const nb::list items = nb::steal<nb::list>(parking_at_exit(
        [&] { return PyObject_HasAttrString(feed.ptr(), "items") ? PyMapping_Items(feed.ptr()) : nullptr; }));
    if (!items.is_valid() && PyErr_Occurred()) throw nb::python_error();
    if (!items.is_valid()) throw nb::type_error("input_feed must map names to arrays");
    inputs_.reserve(items.size());
    NameFinder ports(model.inputs, &Port::name);
    for (const nb::handle item : items) {
      std::string name = name_from(item[0]);
      const std::optional<size_t> port = ports.find(name);
      if (item[1].is_none() && port && model.inputs[*port].has_default) continue;
      Tensor tensor = port ? views_.view(item[1], model.inputs[*port]) : views_.view(item[1], name);
      inputs_.push_back({std::move(name), std::move(tensor)});
    }
  }

  std::span<const NamedTensor> inputs() const { return inputs_; }

  nb::list arrays(Outputs outputs) const {
    if (picks_.empty()) return list_of(outputs, [](Tensor& tensor) { return array_of(std::move(tensor)); });
    return list_of(picks_, [&](size_t port) { return array_of(outputs[port]); });
  }

  size_t picked_port(size_t index) const { return picks_.at(index); }

 private:
  void pick_outputs(const ModelInfo& model, nb::handle names) {
    if (PyUnicode_Check(names.ptr())) throw nb::type_error("output_names must be a list of names, or None");
    NameFinder ports(model.outputs, &Port::name);
    for (const nb::handle given : names) {
      const std::string name = name_from(given);
      const std::optional<size_t> port = ports.find(name);
      if (!port) {
        std::vector<std::string_view> known;
        for (const Port& output : model.outputs) known.push_back(output.name);
        refuse_argument(invalid("the model has no output '{}'{}", name, did_you_mean(name, known)));
      }
      picks_.push_back(*port);
    }
  }

  ArrayViews views_;
  std::vector<NamedTensor> inputs_;
  std::vector<size_t> picks_;
};

// What RunOptions.terminate sets.
class StopFlag {
 public:
  bool is_set() const { return source_->stop_requested(); }
  void set(bool value) {
    leave_parent();
    if (value) source_->request_stop();
    if (!value && is_set()) *source_ = {};
  }
  std::stop_token token() {
    leave_parent();
    return source_->get_token();
  }

 private:
  // A stop in a forked child must not reach the runs that it inherited.
  void leave_parent() {
    if (std::exchange(forks_, fork_count()) == fork_count()) return;
    const bool was_set = source_.release()->stop_requested();
    source_ = std::make_unique<std::stop_source>();
    if (was_set) source_->request_stop();
  }

  std::unique_ptr<std::stop_source> source_ = std::make_unique<std::stop_source>();
  unsigned forks_ = fork_count();
};

std::stop_token token_of(StopFlag* flag) { return flag ? flag->token() : std::stop_token(); }

using States = const ForkAware<StateSet>*;  // Null for the model's own.

RunOptions run_options(std::optional<double> timeout, States states) {
  RunOptions options{.timeout = timeout_of(timeout)};
  if (states) options.states = states->get();
  return options;
}

template <class Run>
Outputs await_outputs(StopFlag* flag, RunOptions options, Run run) {
  return interruptible_result(token_of(flag), [&](const std::stop_token& stop) {
    options.cancel = stop;
    return run(options);
  });
}

nb::list run_model(const ForkAware<Model>& wrapper, nb::handle output_names, nb::handle feed, StopFlag* flag,
                   std::optional<double> timeout, States states) {
  const Model& model = wrapper.get();
  const RunArguments arguments(model.info(), output_names, feed);
  return arguments.arrays(await_outputs(flag, run_options(timeout, states), [&](const RunOptions& options) {
    return model.run(arguments.inputs(), options);
  }));
}

// Writes each output to its array in `targets`, or returns it where that has None.
nb::list run_into(const ForkAware<Model>& wrapper, const nb::list& output_names, const nb::list& targets,
                  nb::handle feed, StopFlag* flag, std::optional<double> timeout, States states) {
  const Model& model = wrapper.get();
  const RunArguments arguments(model.info(), output_names, feed);
  ArrayViews views;
  std::vector<std::optional<Tensor>> places(targets.size());
  std::vector<OutputBuffer> buffers, shared;
  for (size_t index = 0; index < places.size(); ++index) {
    if (targets[index].is_none()) continue;
    const std::string& name = model.info().outputs[arguments.picked_port(index)].name;
    Tensor& place = places[index].emplace(views.view(targets[index], name));
    const std::span bytes(place.mutable_data(), place.bytes().size());
    // One that overlaps an input in any other way than as a cache is written once the run has ended.
    const auto input = std::ranges::find_if(
        arguments.inputs(), [&](const NamedTensor& given) { return overlap(given.tensor.bytes(), bytes); });
    if (input == arguments.inputs().end()) {
      buffers.push_back({name, bytes});
    } else if (input->tensor.data() == place.data()) {
      shared.push_back({name, bytes});
    }
  }
  Outputs outputs = await_outputs(flag, run_options(timeout, states), [&](RunOptions options) {
    options.outputs = buffers;
    if (!shared.empty()) {
      // Only the runtime knows which are caches. It refuses the others before the run begins.
      options.outputs.insert(options.outputs.end(), shared.begin(), shared.end());
      Result<Outputs> result = model.run(arguments.inputs(), options);
      if (result || result.error().cause != ErrorCause::kArgument) return result;
      options.outputs = buffers;
    }
    return model.run(arguments.inputs(), options);
  });
  for (size_t index = 0; index < places.size(); ++index) {
    const size_t port = arguments.picked_port(index);
    if (!places[index] || places[index]->type() == outputs[port].type()) continue;
    refuse_argument(invalid("output '{}' is {}, but is bound to {}", model.info().outputs[port].name,
                            to_string(outputs[port].type()), to_string(places[index]->type())));
  }
  nb::list results;
  for (size_t index = 0; index < places.size(); ++index) {
    Tensor& output = outputs[arguments.picked_port(index)];
    if (places[index] && places[index]->data() != output.data())
      std::ranges::copy(output.bytes(), places[index]->mutable_data());
    results.append(places[index] ? nb::none() : array_of(std::move(output)));
  }
  return results;
}

// Where a runtime's threads leave the ids of submitted runs that have ended, for a thread of Python's.
class EndedRuns {
 public:
  void put(uint64_t run_id) {
    const std::lock_guard lock(mutex_);
    ids_.push_back(run_id);
    came_.notify_one();
  }

  uint64_t take() {
    const GilReleased released;
    std::unique_lock lock(mutex_);
    came_.wait(lock, [this] { return !ids_.empty(); });
    const uint64_t run_id = ids_.front();
    ids_.pop_front();
    return run_id;
  }

 private:
  std::mutex mutex_;
  std::condition_variable came_;
  std::deque<uint64_t> ids_;
};
using Mailbox = ForkAware<std::shared_ptr<EndedRuns>>;

struct RunInFlight {
  RunInFlight(Model its_model, const std::stop_token& callers) : model(std::move(its_model)), stop(callers) {}
  ~RunInFlight() {
    stop.source.request_stop();
    if (pending) std::ignore = pending->get();
  }

  Model model;
  RunStop stop;
  std::optional<PendingRun> pending;
};

struct SubmittedRun {
  RunArguments arguments;  // First, so that the arrays outlast the run.
  ForkAware<RunInFlight> run;
};

SubmittedRun* submit_run(const ForkAware<Model>& wrapper, nb::handle output_names, nb::handle feed,
                         StopFlag* flag, std::optional<double> timeout, States states, const Mailbox& mailbox,
                         uint64_t run_id) {
  std::unique_ptr<SubmittedRun> submitted(
      new SubmittedRun{RunArguments(wrapper.get().info(), output_names, feed),
                       ForkAware(std::make_unique<RunInFlight>(wrapper.get(), token_of(flag)))});
  RunInFlight& run = submitted->run.get();
  RunOptions options = run_options(timeout, states);
  options.cancel = run.stop.source.get_token();
  RunCallback tell = [ended = mailbox.get(), run_id,
                      activity = std::make_shared<Activity>()](const Result<Outputs>&) {
    activity->end();
    ended->put(run_id);
  };
  without_gil(
      [&] { run.pending = run.model.submit(submitted->arguments.inputs(), options, std::move(tell)); });
  return submitted.release();
}

nb::list outputs_of(const SubmittedRun& submitted) {
  const RunInFlight& run = submitted.run.get();
  return submitted.arguments.arrays(unwrap(without_gil([&] { return run.pending->get(); })));
}

bool cancel_run(const SubmittedRun& submitted) {
  const RunInFlight& run = submitted.run.get();
  return run.pending && run.pending->cancel();
}

template <class T>
bool read_as(nb::handle given, AttributeValue& value) {
  return nb::try_cast(given, value.emplace<T>());
}

// `kind` is an AttributeKind.
Attribute attribute_from(const std::string& name, size_t kind, nb::handle given, ArrayViews& views) {
  constexpr std::array kReaders = {read_as<int64_t>,
                                   read_as<float>,
                                   read_as<std::string>,
                                   read_as<std::vector<int64_t>>,
                                   read_as<std::vector<float>>,
                                   read_as<std::vector<std::string>>};
  Attribute attribute{name};
  if (kind >= kReaders.size()) {  // A cached operator keeps it.
    const Tensor tensor = views.view(given, name);
    attribute.value = unwrap(Tensor::copy_of(tensor.type(), tensor.bytes()));
  } else if (!kReaders[kind](given, attribute.value)) {
    raise_error(invalid("attribute '{}' is out of range, or mixes types", name).value());
  }
  return attribute;
}

nb::list run_one_operator(const ForkAware<Runtime>& wrapper, const std::string& name, const nb::tuple& inputs,
                          const nb::list& attributes, size_t outputs, int opset) {
  const Runtime& runtime = wrapper.get();
  ArrayViews views;
  Operator op{.op = name, .outputs = outputs, .opset = opset};
  for (const nb::handle item : attributes)
    op.attributes.push_back(attribute_from(name_from(item[0]), nb::cast<size_t>(item[1]), item[2], views));
  std::vector<std::optional<Tensor>> tensors(inputs.size());
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (!inputs[index].is_none()) tensors[index] = views.view(inputs[index], fmt::format("input{}", index));
  }
  Outputs results = await_outputs(
      nullptr, {}, [&](const RunOptions& options) { return runtime.run_operator(op, tensors, options); });
  return list_of(results, [](Tensor& tensor) { return array_of(std::move(tensor)); });
}

}  // namespace

std::chrono::nanoseconds timeout_of(std::optional<double> seconds) {
  constexpr double kLongestSeconds = 2e9;  // 63 years stand for infinity, and fit in nanoseconds.
  if (!seconds) return RunOptions().timeout;
  if (!(*seconds > 0)) raise_error({ErrorKind::kInvalid, "the timeout must be more than zero"});
  return std::chrono::ceil<std::chrono::nanoseconds>(
      std::chrono::duration<double>(std::min(*seconds, kLongestSeconds)));
}

void bind_runs(nb::module_& module, nb::class_<ForkAware<Runtime>>& runtime,
               nb::class_<ForkAware<Model>>& model) {
  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw("is_set", &StopFlag::is_set, &StopFlag::set);
  nb::class_<Mailbox>(module, "Mailbox")
      .def("__init__", [](Mailbox* self) { new (self) Mailbox(std::make_shared<EndedRuns>()); })
      .def("take", [](const Mailbox& self) { return self.get()->take(); });
  nb::class_<SubmittedRun>(module, "SubmittedRun").def("outputs", outputs_of).def("cancel", cancel_run);
  model
      .def("run", run_model, "output_names"_a.none(), "feed"_a.none(), "stop"_a.none(), "timeout"_a.none(),
           "states"_a.none())
      .def("run_into", run_into, "output_names"_a, "targets"_a, "feed"_a, "stop"_a.none(), "timeout"_a.none(),
           "states"_a.none())
      .def("submit", submit_run, "output_names"_a.none(), "feed"_a.none(), "stop"_a.none(),
           "timeout"_a.none(), "states"_a.none(), "mailbox"_a, "run_id"_a);
  runtime.def("run_operator", run_one_operator);
}

}  // namespace cuelight::python
