#include "diagnosis/reduce.h"
#include "diagnosis/replay_runs.h"
#include "diagnosis/report.h"
#include "diagnosis/upcast.h"
#include "module.h"

namespace cuelight::python {
namespace {

// Lets work on this thread call Python. What that raises ends the work, and is raised again afterwards.
class PythonCalls {
 public:
  template <class Call>
  auto operator()(Call call) -> Result<decltype(call())> {
    const PyGILState_STATE state = parking_at_exit(PyGILState_Ensure);
    Result<decltype(call())> result = failure(ErrorKind::kCancelled, "a Python function raised an exception");
    try {
      if (!raised_) result = parking_at_exit(call);
    } catch (...) {
      raised_ = std::current_exception();
    }
    PyGILState_Release(state);
    return result;
  }

  // Gives do_work(const Work&), which Ctrl-C cancels.
  template <class DoWork>
  auto finish(DoWork do_work) {
    decltype(do_work(diagnosis::Work())) result;
    work_interruptibly({}, [&](const std::stop_token& stop) {
      result = do_work(diagnosis::Work{.cancel = stop});
      return !raised_ && is_cancelled(result);
    });
    if (raised_) std::rethrow_exception(raised_);
    return unwrap(std::move(result));
  }

 private:
  std::exception_ptr raised_;
};

Tensor owned_tensor(nb::handle value, const std::string& name) {
  ArrayViews views;
  const Tensor view = views.view_any(value, name);
  return unwrap(Tensor::copy_of(view.type(), view.bytes()));
}

// A runtime, a path, options, and None or a function that gives a function from inputs to outputs or an
// error.
class GivenSide {
 public:
  GivenSide(const nb::tuple& given, PythonCalls& calls)
      : side{nb::cast<const ForkAware<Runtime>&>(given[0]).get(), nb::cast<std::string>(given[1])},
        load_(given[3]),
        calls_(calls) {
    side.options = model_options(nb::cast<nb::dict>(given[2]), views_);
    if (load_.is_none()) return;
    side.foreign = [this](const std::filesystem::path& path) {
      return calls_([&]() -> diagnosis::ForeignRun {
        runners_.append(load_(path.string()));
        return std::bind_front(&GivenSide::run, this, runners_.size() - 1);
      });
    };
  }

  diagnosis::OtherSide side;

 private:
  Result<std::vector<NamedTensor>> run(size_t runner, const diagnosis::Inputs& inputs) {
    CUELIGHT_ASSIGN(auto outcome, calls_([&]() -> Result<std::vector<NamedTensor>> {
                      const nb::object answer = runners_[runner](read_only_arrays(inputs));
                      if (const std::optional<std::string> error = bytes_of(answer))
                        return invalid("{}", *error);
                      std::vector<NamedTensor> outputs;
                      for (const auto [key, value] : nb::cast<nb::dict>(answer)) {
                        const auto name = nb::cast<std::string>(key);
                        outputs.push_back({name, owned_tensor(value, name)});
                      }
                      return outputs;
                    }));
    return outcome;
  }

  ArrayViews views_;
  nb::object load_;
  nb::list runners_;
  PythonCalls& calls_;
};

nb::object difference_tuple(const std::optional<TensorDifference>& one) {
  if (!one) return nb::none();
  return nb::make_tuple(one->tensor, one->node, one->op, one->run, one->differs, one->mismatch,
                        one->largest_error, one->largest_value, one->index, one->cosine, one->distance);
}

nb::list node_names(const std::vector<NodeName>& nodes) {
  return list_of(nodes, [](const NodeName& node) { return node.name; });
}

ForkAware<Model> load_traced(const ForkAware<Runtime>& wrapper, const Trace& trace, size_t model) {
  const auto load = [&wrapper, kept = nb::find(wrapper), trace, model] {
    return result_or_abandon([runtime = wrapper.get(), trace, model] { return runtime.load(trace, model); });
  };
  return ForkAware<Model>(unwrap(load()), Teardown::kQuick,
                          [load](const Model&) { return inherited(load()); });
}

struct AllReplays {
  size_t same = 0;
  std::map<size_t, std::string> different;
  std::map<size_t, std::string> incomparable;
  diagnosis::Latencies latencies;
};

Result<AllReplays> replay_each_model(const Runtime& runtime, const Trace& trace, const ModelOptions& options,
                                     double pace, const diagnosis::Work& work) {
  std::map<size_t, std::vector<size_t>> runs_of_model;
  for (size_t index = 0; index < trace.run_count(); ++index) {
    CUELIGHT_TRY(work.advance(index, trace.run_count()));
    CUELIGHT_ASSIGN(const TracedRun run, trace.run(index, Trace::Detail::kSummary));
    runs_of_model[run.model].push_back(index);
  }
  AllReplays all;
  const auto note = [&](size_t run, const ReplayedRun& again) {
    using Finding = ReplayedRun::Finding;
    all.same += again.finding == Finding::kSame;
    if (again.finding != Finding::kSame)
      (again.finding == Finding::kDifferent ? all.different : all.incomparable)[run] = again.detail;
  };
  for (const auto& [index, runs] : runs_of_model) {
    CUELIGHT_ASSIGN(const Model model,
                    diagnosis::load_for_replay(runtime, trace, runs.front(), options, true));
    CUELIGHT_TRY(diagnosis::replay_runs(runtime, model, trace, runs, pace, work, note, all.latencies));
  }
  return work.advance(1, 1).map([&] { return std::move(all); });
}

nb::tuple replay_all(const ForkAware<Runtime>& wrapper, const Trace& trace, const nb::dict& given,
                     double pace) {
  ArrayViews views;
  const ModelOptions options = model_options(given, views);
  const Runtime& runtime = wrapper.get();
  const AllReplays all = PythonCalls().finish(
      [&](const auto& work) { return replay_each_model(runtime, trace, options, pace, work); });
  const auto by_run = [](const std::map<size_t, std::string>& details) {
    nb::dict result;
    for (const auto& [run, detail] : details) result[nb::cast(run)] = detail;
    return result;
  };
  return nb::make_tuple(all.same, by_run(all.different), by_run(all.incomparable), all.latencies.replayed,
                        all.latencies.recorded, all.latencies.most_in_flight);
}

nb::tuple compare_trace(const ForkAware<Runtime>& wrapper, const Trace& trace, const nb::tuple& given,
                        double tolerance) {
  PythonCalls calls;
  const GivenSide other(given, calls);
  const Runtime& runtime = wrapper.get();
  const diagnosis::Comparison found = calls.finish(
      [&](const auto& work) { return diagnosis::compare(runtime, trace, other.side, tolerance, work); });
  return nb::make_tuple(
      list_of(found.outputs, difference_tuple), difference_tuple(found.first),
      difference_tuple(found.largest_jump), found.runs, found.differing, found.worst_run,
      found.failed ? nb::object(nb::make_tuple(found.failed->run, found.failed->detail)) : nb::none(),
      found.unmatched, found.not_as_recorded, found.seconds, found.other_seconds, found.time_ratio);
}

nb::tuple reduce_trace(const ForkAware<Runtime>& wrapper, const Trace& trace, const nb::tuple& given,
                       const nb::tuple& wanted, const std::string& folder) {
  PythonCalls calls;
  const GivenSide subject(given, calls);
  const nb::object test = wanted[2];
  diagnosis::ReduceOptions options{.checks_overflow = nb::cast<bool>(wanted[0]),
                                   .compares = nb::cast<bool>(wanted[1]),
                                   .tolerance = nb::cast<double>(wanted[3]),
                                   .run = nb::cast<std::optional<size_t>>(wanted[4])};
  if (!test.is_none())
    options.test = [&](const std::filesystem::path& path) {
      return calls([&] { return nb::cast<bool>(test(path.string())); });
    };
  const Runtime& runtime = wrapper.get();
  const diagnosis::Reduction done = calls.finish([&](const auto& work) {
    return diagnosis::reduce(runtime, trace, subject.side, options, folder, work);
  });
  return nb::make_tuple(done.run, done.failure, node_names(done.nodes), done.nodes_before, done.trials,
                        done.options);
}

nb::tuple upcast_trace(const ForkAware<Runtime>& wrapper, const Trace& trace, const std::string& path) {
  const Runtime& runtime = wrapper.get();
  const diagnosis::Upcast done =
      PythonCalls().finish([&](const auto& work) { return diagnosis::upcast(runtime, trace, path, work); });
  return nb::make_tuple(
      node_names(done.nodes), done.runs, done.verified_runs,
      done.remaining ? nb::object(nb::make_tuple(done.remaining->run, done.remaining->why)) : nb::none());
}

void report_trace(const ForkAware<Runtime>& wrapper, const Trace& trace, const std::string& path) {
  const Runtime& runtime = wrapper.get();
  PythonCalls().finish([&](const auto& work) { return diagnosis::write_report(runtime, trace, path, work); });
}

bool arrays_differ(nb::handle first, nb::handle second, double tolerance) {
  ArrayViews views;
  return diff_tensors(views.view(first, "first"), views.view(second, "second"), tolerance).differs;
}

}  // namespace

void bind_diagnosis(nb::module_& module, nb::class_<ForkAware<Runtime>>& runtime) {
  runtime.def("load_traced", load_traced);
  module.def("replay_all", replay_all)
      .def("compare", compare_trace)
      .def("reduce", reduce_trace)
      .def("upcast", upcast_trace)
      .def("write_report", report_trace)
      .def("differs", arrays_differ);
}

}  // namespace cuelight::python
