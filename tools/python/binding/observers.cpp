#include <array>
#include <mutex>

#include "cuelight/actors/workers.h"
#include "cuelight/dump/checks/collector.h"
#include "cuelight/dump/files/index.h"
#include "module.h"

namespace cuelight::python {
namespace {

// A subscriber on a model, and how to tell what it found.
struct Attached {
  std::function<Status()> detach;
  std::function<nb::object()> findings;
};
using Observer = ForkAware<Attached>;

template <class Kind, class Tell>
Observer attach(const ForkAware<Model>& wrapper, std::shared_ptr<Kind> subscriber, Tell tell) {
  const Model& model = wrapper.get();
  return Observer(
      {std::bind_front(&Subscription::detach,
                       unwrap(result_or_abandon([model, subscriber] { return model.attach(subscriber); }))),
       [subscriber, tell]() -> nb::object { return tell(*subscriber); }},
      Teardown::kSlow);
}

// Whether it has ended in that time. If not, it goes on, and may be called again.
bool detach(const Observer& observer, std::optional<double> seconds) {
  const auto status = std::make_shared<Status>();
  const bool has_ended = await_or_abandon([status, end = observer.get().detach] { *status = end(); },
                                          seconds ? WaitLimit(timeout_of(seconds)) : WaitLimit());
  if (has_ended) unwrap(*status);
  return has_ended;
}

nb::tuple overflow_tuple(const Overflow& origin) {
  const nb::list inputs = list_of(origin.inputs, [](const Overflow::InputRange& input) {
    return nb::make_tuple(input.tensor, input.min, input.max);
  });
  return nb::make_tuple(origin.run, origin.node, origin.op, origin.tensor, std::string(name_of(origin.dtype)),
                        origin.index, origin.value, inputs, nb::cast(origin.iteration));
}

Observer collect(const ForkAware<Model>& model, std::vector<std::string> names) {
  return attach(model, make_collector(std::move(names)),
                [](const Collector& collector) { return list_of(collector.runs(), read_only_arrays); });
}

// With a label, it also prints each origin as it is found.
Observer check_overflow(const ForkAware<Model>& model, bool is_fast, const std::string& label) {
  std::function<void(const Overflow&)> print;
  if (!label.empty()) {
    print = [label](const Overflow& origin) {
      std::fputs(fmt::format("{}: {}", escape_controls(label), overflow_text(origin)).c_str(), stderr);
    };
  }
  return attach(model, make_overflow_check(is_fast ? Interest::Scan::kSteps : Interest::Scan::kNodes, print),
                [](const OverflowCheck& check) { return list_of(check.origins(), overflow_tuple); });
}

Observer profile(const ForkAware<Model>& model, const std::string& path) {
  return attach(model, make_profile(path), [](const Profile& made) {
    return list_of(made.costs(), [](const StepCost& cost) {
      return nb::make_tuple(cost.node, cost.kernel, cost.fused_nodes, cost.calls, cost.seconds);
    });
  });
}

Observer record(const ForkAware<Model>& model, const std::string& path, bool only_failures,
                size_t ring_bytes) {
  return attach(model,
                make_recorder(path, only_failures ? Interest::Record::kOnFailure : Interest::Record::kAlways,
                              ring_bytes),
                [](const Subscriber&) { return nb::none(); });
}

// Its result is its address.
Observer open_watch_port(const ForkAware<Model>& wrapper, const std::string& listen,
                         const std::string& keys) {
  const auto open = [model = wrapper.get(), listen, keys] {
    return WatchPort::open({&model, 1}, {listen, keys});
  };
  const WatchPort port = unwrap(result_or_abandon(open));
  const auto held = std::make_shared<std::optional<WatchPort>>(port);
  const auto close = [held, once = std::make_shared<std::once_flag>()] {
    std::call_once(*once, [&] { std::exchange(*held, std::nullopt)->drain(); });
    return Status();
  };
  return Observer({close, [address = port.address()] { return nb::cast(address); }}, Teardown::kSlow);
}

Observer dump(const ForkAware<Model>& model, const std::string& path, bool is_configuration) {
  std::shared_ptr<Dump> made = is_configuration
                                   ? unwrap(result_or_abandon([path] { return make_dump(path); }))
                                   : make_dump_of_outputs(path);
  return attach(model, std::move(made), [](const Dump& ended) {
    const DumpSummary summary = ended.summary();
    return nb::make_tuple(summary.folder.string(), summary.tensors,
                          list_of(summary.overflows, overflow_tuple),
                          list_of(summary.traces, [](const auto& trace) { return trace.string(); }));
  });
}

nb::list list_dump(const std::string& folder) {
  return list_of(unwrap(result_or_abandon([folder] { return read_dump_index(folder); })),
                 [](const ListedTensor& tensor) {
                   return nb::make_tuple(tensor.run, tensor.name, tensor.file.string());
                 });
}

nb::tuple read_named_array(const std::string& path) {
  const NamedTensor read = unwrap(result_or_abandon([path] { return read_tensor(path); }));
  return nb::make_tuple(read.name, array_of(read.tensor, Access::kReadOnly));
}

template <class T>
nb::object error_of(const Result<T>& result) {
  return result ? nb::none() : exception_for(result.error());
}

nb::list traced_models(const Trace& trace) {
  return list_of(trace.models(), [](const TracedModel& model) {
    return nb::make_tuple(model.name, model.device, model.instruction_set, model.version, model.cores);
  });
}

TracedRun read_run(const Trace& trace, size_t index) {
  if (index >= trace.run_count()) throw nb::index_error("the trace has no such run");
  return unwrap(result_or_abandon([trace, index] { return trace.run(index); }));
}

nb::tuple traced_run(const Trace& trace, size_t index) {
  const TracedRun run = read_run(trace, index);
  return nb::make_tuple(run.model, run.seconds, read_only_arrays(run.inputs), error_of(run.outcome));
}

nb::tuple replay(const ForkAware<Model>& wrapper, const Trace& trace, size_t index,
                 std::optional<double> timeout) {
  constexpr std::array kFindings = {"same", "different", "incomparable"};
  const Model& model = wrapper.get();
  const TracedRun recorded = read_run(trace, index);
  RunOptions options{.timeout = timeout_of(timeout)};
  ReplayedRun again;
  work_interruptibly({}, [&](const std::stop_token& stop) {
    options.cancel = stop;
    again = model.replay(recorded, options);
    return is_cancelled(again.outputs);
  });
  const nb::list outputs = list_of(again.outputs.value_or(std::vector<Tensor>()),
                                   [](const Tensor& tensor) { return array_of(tensor); });
  return nb::make_tuple(kFindings[static_cast<size_t>(again.finding)], again.detail, outputs,
                        error_of(again.outputs));
}

}  // namespace

void bind_observers(nb::module_& module, nb::class_<ForkAware<Model>>& model) {
  nb::class_<Observer>(module, "Observer")
      .def("detach", detach, nb::arg().none())
      .def("findings", [](const Observer& self) { return self.get().findings(); })
      .def("is_parents", &Observer::is_parents);
  nb::class_<Trace>(module, "Trace")
      .def_static("open",
                  [](const std::string& path) {
                    return unwrap(result_or_abandon([path] { return Trace::open(path); }));
                  })
      .def("models", traced_models)
      .def("run_count", &Trace::run_count)
      .def("early_end", &Trace::early_end)
      .def("run", traced_run);
  model.def("collect", collect)
      .def("check_overflow", check_overflow)
      .def("profile", profile)
      .def("record", record)
      .def("open_watch_port", open_watch_port)
      .def("dump", dump)
      .def("replay", replay, nb::arg("trace"), nb::arg("index"), nb::arg("timeout").none());
  module.def("list_dump", list_dump).def("read_named_array", read_named_array);
}

}  // namespace cuelight::python
