// Custom operators that are Python functions. A run hands each call to one of Python's own threads (see
// _operators.py) and waits. So no thread of a runtime's takes the GIL, and a deadline, Ctrl-C or the
// interpreter's exit ends the run whatever the function does.

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <mutex>

#include "cuelight/runtime/tensor/strings.h"
#include "module.h"

namespace cuelight::python {
namespace {

constexpr std::chrono::milliseconds kFunctionStopCheckPeriod{2};

// It owns all that it holds, as the function may outlast the run.
struct FunctionCall {
  uint64_t function = 0;
  std::vector<std::optional<Tensor>> inputs;
  std::vector<Attribute> attributes;
  size_t output_count = 0;

  // Under the queue's mutex.
  std::optional<Result<std::vector<Tensor>>> outputs;
  std::condition_variable ended;
};
using SharedCall = std::shared_ptr<FunctionCall>;

class FunctionQueue {
 public:
  // For a runtime's thread. Empty if the run was stopped first.
  std::optional<Result<std::vector<Tensor>>> call(const SharedCall& request, CustomCall& node) {
    std::unique_lock lock(mutex_);
    waiting_.push_back(request);
    came_.notify_one();
    const auto has_ended = [&] { return request->outputs.has_value(); };
    while (!request->ended.wait_for(lock, kFunctionStopCheckPeriod, has_ended)) {
      lock.unlock();
      const bool is_stopped = node.is_stopped();
      lock.lock();
      if (!is_stopped && Py_IsInitialized()) continue;
      std::erase(waiting_, request);
      if (is_stopped) return std::nullopt;
      return Result<std::vector<Tensor>>(invalid("Python is exiting, and calls no more functions"));
    }
    return std::exchange(request->outputs, std::nullopt);
  }

  SharedCall take() {
    const GilReleased released;
    std::unique_lock lock(mutex_);
    came_.wait(lock, [this] { return !waiting_.empty(); });
    SharedCall request = std::move(waiting_.front());
    waiting_.pop_front();
    return request;
  }

  void finish(FunctionCall& request, Result<std::vector<Tensor>> outputs) {
    const std::lock_guard lock(mutex_);
    request.outputs = std::move(outputs);
    request.ended.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable came_;
  std::deque<SharedCall> waiting_;
};

// It never ends, as daemon threads wait on it. A forked child has its own.
FunctionQueue* function_queue = nullptr;

void make_function_queue() { function_queue = new FunctionQueue; }

template <class T>
T value_or_throw(Result<T> result) {
  if (result) return std::move(*result);
  if (result.error().kind == ErrorKind::kUnavailable) throw std::bad_alloc();
  throw std::runtime_error(result.error().message);
}

Tensor copy_of_input(const CustomCall& node, size_t index) {
  auto [dtype, shape] = node.input_type(index);
  if (dtype == DType::kString) return value_or_throw(string_tensor(shape, node.input_strings(index)));
  return value_or_throw(Tensor::copy_of({dtype, shape}, node.input_bytes(index, dtype)));
}

AttributeValue copy_of_attribute(const CustomAttribute& attribute) {
  return std::visit(
      []<class T>(const T& view) -> AttributeValue {
        if constexpr (std::is_same_v<T, CustomTensorAttribute>) {
          return value_or_throw(Tensor::copy_of({view.type.dtype, view.type.shape}, view.bytes));
        } else if constexpr (std::is_same_v<T, std::string_view>) {
          return std::string(view);
        } else if constexpr (std::is_arithmetic_v<T>) {
          return view;
        } else {
          return std::vector<typename T::value_type>(view.begin(), view.end());
        }
      },
      attribute);
}

void set_node_output(CustomCall& node, size_t index, const Tensor& tensor) {
  if (tensor.dtype() == DType::kString)
    return node.make_string_output(index, tensor.shape(), strings_of(tensor));
  node.make_output(index, {tensor.dtype(), tensor.shape()});
  std::ranges::copy(tensor.bytes(), node.output_bytes(index, tensor.dtype()).begin());
}

void call_function(uint64_t function, CustomCall& node) {
  const auto request = std::make_shared<FunctionCall>();
  request->function = function;
  request->output_count = node.output_count();
  request->inputs.resize(node.input_count());
  for (size_t index = 0; index < node.input_count(); ++index) {
    if (node.has_input(index)) request->inputs[index] = copy_of_input(node, index);
  }
  for (const std::string_view name : node.attribute_names())
    request->attributes.push_back({std::string(name), copy_of_attribute(node.find_attribute(name).value())});

  std::optional<Result<std::vector<Tensor>>> answer = function_queue->call(request, node);
  if (!answer) return;
  const std::vector<Tensor> outputs = value_or_throw(std::move(*answer));
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (node.has_output(index)) set_node_output(node, index, outputs[index]);
  }
}

nb::list call_inputs(const SharedCall& request) {
  return list_of(request->inputs,
                 [](const std::optional<Tensor>& input) { return input ? array_of(*input) : nb::none(); });
}

nb::dict call_attributes(const SharedCall& request) {
  nb::dict attributes;
  for (const auto& [name, value] : request->attributes) attributes[nb::cast(name)] = attribute_value(value);
  return attributes;
}

// It copies them while it has the GIL, as the function may write to them again.
void finish_call(const SharedCall& request, const nb::list& arrays) {
  ArrayViews views;
  std::vector<Tensor> outputs;
  for (const nb::handle array : arrays) {
    const Tensor view = views.view(array, fmt::format("output {}", outputs.size()));
    outputs.push_back(view.has_owner() ? view : unwrap(Tensor::copy_of(view.type(), view.bytes())));
  }
  function_queue->finish(*request, std::move(outputs));
}

struct TakenCall {
  SharedCall request;
};

}  // namespace

void read_operators(nb::handle given, RuntimeOptions& options) {
  for (const nb::handle item : given) {
    if (const std::optional<std::string> path = bytes_of(item)) {
      options.operator_libraries.emplace_back(*path);
      continue;
    }
    CustomOperator& op = options.operators.emplace_back();
    op.name = nb::cast<std::string>(item[1]);
    op.inputs = {0, CustomOperator::kMostOperands};
    op.outputs = {1, CustomOperator::kMostOperands};
    op.takes_any_attribute = true;
    op.string_outputs = nb::cast<std::vector<size_t>>(item[2]);
    op.compute = [function = nb::cast<uint64_t>(item[0])](CustomCall& node) {
      call_function(function, node);
    };
  }
}

void bind_operators(nb::module_& module) {
  make_function_queue();
  if (pthread_atfork(nullptr, nullptr, make_function_queue) != 0)
    throw nb::import_error("there is no room for cuelight's handler of fork");
  nb::class_<TakenCall>(module, "FunctionCall")
      .def_static("take", [] { return TakenCall{function_queue->take()}; })
      .def("function", [](const TakenCall& self) { return self.request->function; })
      .def("inputs", [](const TakenCall& self) { return call_inputs(self.request); })
      .def("attributes", [](const TakenCall& self) { return call_attributes(self.request); })
      .def("output_count", [](const TakenCall& self) { return self.request->output_count; })
      .def("finish", [](const TakenCall& self, const nb::list& arrays) { finish_call(self.request, arrays); })
      .def("fail", [](const TakenCall& self, const std::string& message) {
        function_queue->finish(*self.request, invalid("{}", message));
      });
}

}  // namespace cuelight::python
