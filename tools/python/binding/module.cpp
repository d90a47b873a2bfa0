#include "module.h"

#include <nanobind/stl/map.h>

#include "cuelight/actors/images.h"

namespace cuelight::python {
namespace {

// Leaves `field` as it is if the option is absent or None.
template <class T>
void read_option(const nb::dict& options, const char* key, T& field) {
  const nb::object given = options.get(key, nb::none());
  if (given.is_none() || nb::try_cast(given, field)) return;
  raise_error(invalid("the option '{}' cannot be {}", key, nb::repr(given).c_str()).value());
}

void read_option(const nb::dict& options, const char* key, std::filesystem::path& field) {
  std::string path;
  read_option(options, key, path);
  field = path;
}

std::span<const std::byte> span_of(nb::handle bytes, ArrayViews& views) {
  return views.view(bytes, std::string_view()).bytes();
}

ForkAware<Runtime> make_runtime(const nb::dict& given) {
  RuntimeOptions options;
  int log_level = static_cast<int>(options.log_level);
  read_option(given, "log_level", log_level);
  options.log_level = static_cast<LogLevel>(log_level);
  read_option(given, "threads", options.threads);
  read_option(given, "device", options.device);
  read_option(given, "memory_cap", options.memory_cap);
  read_option(given, "workers", options.cluster.workers);
  read_option(given, "local_workers", options.cluster.local_workers);
  read_option(given, "program", options.cluster.program);
  read_option(given, "keys", options.cluster.keys);
  read_operators(given.get("operators", nb::list()), options);
  const auto create = [options] { return result_or_abandon([options] { return Runtime::create(options); }); };
  return ForkAware<Runtime>(unwrap(create()), options.cluster.is_used() ? Teardown::kSlow : Teardown::kQuick,
                            [create](const Runtime&) { return inherited(create()); });
}

}  // namespace

ModelOptions model_options(const nb::dict& given, ArrayViews& views) {
  ModelOptions options;
  read_option(given, "input_shape", options.input_shape);
  read_option(given, "dynamic_batch_size", options.dynamic_batch_size);
  read_option(given, "dynamic_image_size", options.dynamic_image_size);
  read_option(given, "dynamic_dims", options.dynamic_dims);
  read_option(given, "aipp", options.aipp);
  read_option(given, "outputs", options.outputs);
  read_option(given, "last_rows", options.last_rows);
  read_option(given, "fuse", options.fuse);
  read_option(given, "round_each_node", options.round_each_node);
  std::optional<std::string> precision;
  read_option(given, "precision", precision);
  if (precision) options.precision = precision == "bf16" ? Precision::kBfloat16 : Precision::kOfModel;
  read_option(given, "streams", options.schedule.streams);
  read_option(given, "super_kernels", options.schedule.super_kernels);
  read_option(given, "priority", options.priority);
  read_option(given, "seed", options.seed);
  read_option(given, "sizes_by_symbol", options.overrides.sizes_by_symbol);
  read_option(given, "sizes_by_denotation", options.overrides.sizes_by_denotation);
  std::optional<double> seconds;
  read_option(given, "load_timeout", seconds);
  if (seconds) options.timeout = timeout_of(seconds);
  std::string placement;
  read_option(given, "placement", placement);
  if (placement == "replicate") options.placement = Spread::kReplicate;
  if (placement == "shard") options.placement = Spread::kShard;
  read_option(given, "shared_memory", options.shard.shares_memory);
  std::vector<double> link;
  read_option(given, "assume_link", link);
  if (link.size() == 2) options.shard.assumed_link = LinkCost{link[0] / 1e6, link[1] * 1e9 / 8};
  for (const nb::handle item : given.get("states", nb::list())) {
    options.states.push_back({nb::cast<std::string>(item[0]), nb::cast<std::string>(item[1]),
                              nb::cast<const ForkAware<StateTensor>&>(item[2]).get()});
  }
  for (const nb::handle item : given.get("external_data", nb::list()))
    options.external_data.emplace(nb::cast<std::string>(item[0]), span_of(item[1], views));
  for (const nb::handle item : given.get("initializers", nb::list())) {
    const auto name = nb::cast<std::string>(item[0]);
    options.overrides.initializers.push_back({name, views.view(item[1], name)});
  }
  return options;
}

namespace {

// Gives use(runtime, options), which Ctrl-C cancels.
template <class Use>
auto with_options(const ForkAware<Runtime>& wrapper, const nb::dict& given, Use use) {
  const Runtime& runtime = wrapper.get();
  ArrayViews views;
  ModelOptions options = model_options(given, views);
  decltype(use(runtime, options)) result = Failure(Error());
  work_on_thread({}, [&](const std::stop_token& stop) {
    options.cancel = stop;
    result = use(runtime, options);
  });
  return result;
}

// Likewise use(runtime, source, options). `source` is a path, or an array of the model's bytes.
template <class Use>
auto with_model(const ForkAware<Runtime>& wrapper, nb::handle source, const nb::dict& given, Use use) {
  ArrayViews views;
  const std::optional<std::string> path = bytes_of(source);
  const ModelSource model = path ? ModelSource(*path) : ModelSource(span_of(source, views));
  return unwrap(with_options(wrapper, given,
                             [&](auto& runtime, auto& options) { return use(runtime, model, options); }));
}

// It keeps `given`, which holds its external data. A model on workers has a copy of that, and so may be left
// to end alone.
ForkAware<Model> inheritable(Model loaded, const ForkAware<Runtime>& wrapper, const nb::dict& given) {
  return ForkAware<Model>(std::move(loaded), wrapper.teardown(),
                          [&wrapper, kept = nb::find(wrapper), given](const Model& parents) {
                            return inherited(with_options(wrapper, given, [&](auto& runtime, auto& options) {
                              return runtime.inherit(parents, options);
                            }));
                          });
}

ForkAware<Model> load_model(const ForkAware<Runtime>& wrapper, nb::handle source, const nb::dict& given) {
  Model loaded = with_model(wrapper, source, given, [](auto& runtime, auto& model, auto& options) {
    return runtime.load(model, options);
  });
  return inheritable(std::move(loaded), wrapper, given);
}

ForkAware<Model> connect_to_model(const ForkAware<Runtime>& wrapper, const std::string& name,
                                  const nb::dict& given) {
  const auto connect = [&](auto& runtime, auto& options) { return runtime.connect(name, options); };
  return inheritable(unwrap(with_options(wrapper, given, connect)), wrapper, given);
}

void keep_model(const ForkAware<Runtime>& wrapper, nb::handle source, const std::string& name,
                const nb::dict& given) {
  with_model(wrapper, source, given,
             [&](auto& runtime, auto& model, auto& options) { return runtime.keep(name, model, options); });
}

void forget_model(const ForkAware<Runtime>& wrapper, const std::string& name) {
  unwrap(with_options(wrapper, nb::dict(), [&](auto& runtime, auto&) { return runtime.forget(name); }));
}

void compile_model(const ForkAware<Runtime>& wrapper, nb::handle source, const std::string& plan,
                   const nb::dict& given) {
  with_model(wrapper, source, given, [&](auto& runtime, auto& model, auto& options) {
    return runtime.compile(model, plan, options);
  });
}

nb::tuple measure_model(const ForkAware<Runtime>& wrapper, nb::handle source, const nb::dict& given) {
  const ModelSizes sizes = with_model(wrapper, source, given, [](auto& runtime, auto& model, auto& options) {
    return runtime.measure(model, options);
  });
  return nb::make_tuple(sizes.weight_bytes, sizes.work_bytes, sizes.is_exact);
}

nb::object size_of_dim(const Dim& dim) {
  if (dim.is_fixed()) return nb::cast(dim.min);
  return dim.symbol.empty() ? nb::none() : nb::cast(dim.symbol);
}

nb::tuple port_tuple(const Port& port) {
  return nb::make_tuple(port.name, std::string(port.dtype ? name_of(*port.dtype) : "undefined"),
                        list_of(port.dims.value_or(std::vector<Dim>()), size_of_dim), port.has_default,
                        port.is_sequence, port.is_optional,
                        std::string(port.map_keys ? name_of(*port.map_keys) : ""));
}

nb::list inferred_outputs(const ForkAware<Model>& wrapper) {
  const Model& model = wrapper.get();
  return list_of(unwrap(result_or_abandon([model] { return model.infer_outputs(); })), port_tuple);
}

nb::list gear_shapes(const GearInfo& gear) {
  return list_of(gear.inputs, [](const TensorType& type) { return nb::cast(type.shape); });
}

nb::dict metadata_of(const ForkAware<Model>& model) {
  nb::dict metadata;
  for (const auto& [key, value] : model.peek().info().metadata) metadata[nb::cast(key)] = value;
  return metadata;
}

nb::tuple node_tuple(const ForkAware<Model>& wrapper, const std::string& name) {
  const Model& model = wrapper.get();
  const NodeInfo node = unwrap(without_gil([&] { return model.node(name); }));
  nb::dict attributes;
  for (const auto& [key, value] : node.attributes.all) attributes[nb::cast(key)] = attribute_value(value);
  return nb::make_tuple(node.op, node.opset, node.inputs, node.outputs, attributes);
}

nb::list parts_of(const ForkAware<Model>& wrapper) {
  const Model& model = wrapper.get();
  return list_of(unwrap(result_or_abandon([model] { return model.parts(); })), [](const PartInfo& part) {
    return nb::make_tuple(part.worker, part.nodes, part.first_node, part.last_node, part.weight_bytes);
  });
}

nb::tuple memory_use_of(const ForkAware<Model>& wrapper) {
  const Model& model = wrapper.get();
  const MemoryUse use = without_gil([&] { return model.memory_use(); });
  return nb::make_tuple(use.bytes, use.peak_bytes);
}

ForkAware<StateTensor> inheritable(const ForkAware<Runtime>& wrapper, StateTensor state) {
  return ForkAware<StateTensor>(std::move(state), Teardown::kQuick,
                                [&wrapper, kept = nb::find(wrapper)](const StateTensor& parents) {
                                  return inherited(wrapper.get().inherit(parents));
                                });
}

ForkAware<StateTensor> make_state_tensor(const ForkAware<Runtime>& wrapper, const std::string& name,
                                         nb::handle initial) {
  const Runtime& runtime = wrapper.get();
  ArrayViews views;
  const Tensor tensor = views.view_any(initial, name);
  return inheritable(wrapper, unwrap(without_gil([&] { return runtime.make_state(name, tensor); })));
}

nb::object read_state(const ForkAware<StateTensor>& wrapper) {
  const StateTensor& state = wrapper.get();
  return array_of(interruptible_result({}, [&](const std::stop_token& stop) { return state.read(stop); }));
}

void write_state(const ForkAware<StateTensor>& wrapper, nb::handle value) {
  const StateTensor& state = wrapper.get();
  ArrayViews views;
  const Tensor tensor = views.view_any(value, state.name());
  interruptible_result({}, [&](const std::stop_token& stop) { return state.write(tensor, stop); });
}

void reset_state(const ForkAware<StateTensor>& wrapper) {
  const StateTensor& state = wrapper.get();
  interruptible_result({}, [&](const std::stop_token& stop) { return state.reset(stop); });
}

nb::list tensors_of(const ForkAware<Runtime>& wrapper, const StateSet& states) {
  return list_of(states.tensors(), [&](const StateTensor& state) { return inheritable(wrapper, state); });
}

nb::list make_states(const ForkAware<Runtime>& runtime, const ForkAware<Model>& wrapper) {
  const Model& model = wrapper.get();
  return tensors_of(runtime, unwrap(without_gil([&] { return model.make_states(); })));
}

nb::list copy_states(const ForkAware<Runtime>& runtime, const ForkAware<StateSet>& wrapper) {
  const StateSet& states = wrapper.get();
  std::optional<StateSet> copy;
  interruptible_result({}, [&](const std::stop_token& stop) -> Status {
    CUELIGHT_ASSIGN(copy, states.copy(stop));
    return {};
  });
  return tensors_of(runtime, *copy);
}

// In a forked child, it is made again of the tensors that the child inherits.
void gather_states(ForkAware<StateSet>* self, const nb::tuple& tensors) {
  const auto gather = [tensors] {
    std::vector<StateTensor> states;
    for (const nb::handle item : tensors)
      states.push_back(nb::cast<const ForkAware<StateTensor>&>(item).get());
    return std::make_unique<StateSet>(std::move(states));
  };
  new (self) ForkAware<StateSet>(gather(), Teardown::kQuick, [gather](const StateSet&) { return gather(); });
}

void reset_states(const ForkAware<StateSet>& wrapper) {
  const StateSet& states = wrapper.get();
  interruptible_result({}, [&](const std::stop_token& stop) { return states.reset(stop); });
}

using Hold = ForkAware<std::shared_ptr<void>>;

// None if the time is up. A tensor that this process has not used has the value that it inherited.
std::optional<Hold> hold_states(const ForkAware<Runtime>& wrapper, const nb::list& given, double seconds) {
  std::vector<StateTensor> states;
  for (const nb::handle item : given) {
    if (const auto& state = nb::cast<const ForkAware<StateTensor>&>(item); !state.is_parents())
      states.push_back(state.get());
  }
  if (states.empty()) return {};
  const Runtime& runtime = wrapper.get();
  Result<std::shared_ptr<void>> hold;
  work_on_thread(
      {}, [&](const std::stop_token& stop) { hold = runtime.hold(states, stop); }, timeout_of(seconds));
  if (is_cancelled(hold)) return {};
  return Hold(unwrap(std::move(hold)));
}

// Each text changes the keys of the file, as on the command line.
nb::object image_settings(const ForkAware<Model>& model, const std::string& input,
                          const std::vector<std::string>& texts) {
  std::vector<ImageInput> dynamic = unwrap(image_inputs(model.get()));
  std::erase_if(dynamic, [&](const ImageInput& image) {
    return !image.is_dynamic() || (!input.empty() && image.name != input);
  });
  if (dynamic.size() != 1) {
    raise_error(
        invalid("{} inputs with dynamic preprocessing match; name one that has it", dynamic.size()).value());
  }
  std::vector<ImageSettings> images;
  images.reserve(texts.size());
  for (const std::string& text : texts)
    images.push_back(unwrap(parse_image_settings(text, dynamic[0].settings)));
  return array_of(unwrap(pack_image_settings(images)));
}

void bind_module(nb::module_& module) {
  nb::set_leak_warnings(false);  // What daemon threads hold at exit is no leak.
  join_process();
  import_numpy();
  module.attr("version") = std::string(version());

  nb::class_<ForkAware<StateTensor>>(module, "StateTensor", nb::is_weak_referenceable())
      .def("read", read_state)
      .def("write", write_state, nb::arg().none())
      .def("reset", reset_state);
  nb::class_<ForkAware<StateSet>>(module, "StateSet")
      .def("__init__", gather_states)
      .def("reset", reset_states);
  const nb::class_<Hold> hold(module, "Hold");
  nb::class_<ForkAware<Model>> model(module, "Model");
  model.def("name", [](const ForkAware<Model>& self) { return self.peek().info().name; })
      .def("device", [](const ForkAware<Model>& self) { return self.peek().info().device; })
      .def("inputs",
           [](const ForkAware<Model>& self) { return list_of(self.peek().info().inputs, port_tuple); })
      .def("outputs",
           [](const ForkAware<Model>& self) { return list_of(self.peek().info().outputs, port_tuple); })
      .def("inferred_outputs", inferred_outputs)
      .def("gears",
           [](const ForkAware<Model>& self) { return list_of(self.peek().info().gears, gear_shapes); })
      .def("metadata", metadata_of)
      .def("node", node_tuple)
      .def("image_settings", image_settings)
      .def("parts", parts_of)
      .def("memory_use", memory_use_of);
  nb::class_<ForkAware<Runtime>> runtime(module, "Runtime", nb::is_weak_referenceable());
  runtime.def_static("create", make_runtime)
      .def("threads", [](const ForkAware<Runtime>& self) { return self.get().threads(); })
      .def("load", load_model)
      .def("connect", connect_to_model)
      .def("keep", keep_model)
      .def("forget", forget_model)
      .def("has_workers", [](const ForkAware<Runtime>& self) { return self.teardown() == Teardown::kSlow; })
      .def("hold", hold_states)
      .def("compile", compile_model)
      .def("measure", measure_model)
      .def("make_states", make_states)
      .def("copy_states", copy_states)
      .def("make_state", make_state_tensor, nb::arg(), nb::arg().none());
  bind_runs(module, runtime, model);
  bind_observers(module, model);
  bind_diagnosis(module, runtime);
  bind_operators(module);
}

}  // namespace

nb::object attribute_value(const AttributeValue& value) {
  return std::visit(
      []<class T>(const T& item) {
        if constexpr (std::is_same_v<T, Tensor>) {
          return array_of(unwrap(Tensor::copy_of(item.type(), item.bytes())));
        } else {
          return nb::cast(item);
        }
      },
      value);
}

}  // namespace cuelight::python

NB_MODULE(_core, module) { cuelight::python::bind_module(module); }
