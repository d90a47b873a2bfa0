#include "server/models/sequences.h"

#include "cuelight/runtime/support/printable.h"
#include "server/limits.h"
#include "server/protocol/tensors.h"

namespace cuelight::server {
namespace {

using Control = inference::SequenceBatching::Control;

std::string sequence_text(const SequenceId& id) {
  const auto* text = std::get_if<std::string>(&id);
  return text ? fmt::format("sequence '{}'", printable(*text))
              : fmt::format("sequence {}", std::get<uint64_t>(id));
}

// What the `*` of the pattern stands for in the name.
std::optional<std::string_view> match_pattern(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos)
    return pattern == name ? std::optional<std::string_view>("") : std::nullopt;
  if (name.size() + 1 < pattern.size() || !name.starts_with(pattern.substr(0, star)) ||
      !name.ends_with(pattern.substr(star + 1)))
    return std::nullopt;
  return name.substr(star, name.size() + 1 - pattern.size());
}

// The first is. So is one whose name the state's output keeps and another input shares, as in an LSTM.
bool is_batch_axis(const ModelInfo& model, const Port& state, const std::string& output_name, size_t axis) {
  const std::string& symbol = (*state.dims)[axis].symbol;
  const auto output = std::ranges::find(model.outputs, output_name, &Port::name);
  const bool is_kept = !symbol.empty() && output != model.outputs.end() && output->dims &&
                       axis < output->dims->size() && (*output->dims)[axis].symbol == symbol;
  const auto shares_it = [&](const Port& input) {
    return input.dims && std::ranges::count(*input.dims, symbol, &Dim::symbol) > 0 &&
           type_text(input) != type_text(state);
  };
  return axis == 0 || (is_kept && std::ranges::any_of(model.inputs, shares_it));
}

template <class T>
Result<Tensor> one_of_two(const google::protobuf::RepeatedField<T>& false_true, bool is_true,
                          const Shape& shape) {
  if (false_true.size() != 2) return invalid("it needs one value for false and one for true");
  return Tensor::copy_of({*kDTypeOf<T>, shape}, std::as_bytes(std::span(&false_true[is_true], 1)));
}

Result<Tensor> id_tensor(const SequenceId& id, inference::DataType type, const Shape& shape) {
  const auto* text = std::get_if<std::string>(&id);
  const std::optional<DType> dtype = dtype_of(type);
  if (dtype == DType::kString && text) return string_tensor(shape, std::span(text, 1));
  Result<Tensor> tensor =
      invalid("{} does not suit its {}", sequence_text(id), inference::DataType_Name(type));
  if (text || !dtype) return tensor;
  std::ignore = visit_plain_type(*dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T> && sizeof(T) >= sizeof(int32_t)) {
      if (const uint64_t number = std::get<uint64_t>(id); std::in_range<T>(number))
        tensor = Tensor::of<T>(shape, {static_cast<T>(number)});
    }
    return Status();
  });
  return tensor;
}

Result<Tensor> control_value(const Control& control, const InferRequest& request, const Shape& shape) {
  if (control.kind() == Control::CONTROL_SEQUENCE_CORRID)
    return id_tensor(*request.sequence, control.data_type(), shape);
  const bool is_true = control.kind() == Control::CONTROL_SEQUENCE_START
                           ? request.starts_sequence
                           : control.kind() != Control::CONTROL_SEQUENCE_END || request.ends_sequence;
  if (!control.fp32_false_true().empty()) return one_of_two(control.fp32_false_true(), is_true, shape);
  if (!control.bool_false_true().empty()) return one_of_two(control.bool_false_true(), is_true, shape);
  return one_of_two(control.int32_false_true(), is_true, shape);
}

}  // namespace

Result<std::vector<StateBinding>> bind_states(const Runtime& runtime, const inference::ModelConfig& config) {
  std::vector<StateBinding> bindings;
  for (const auto& state : config.sequence_batching().state()) {
    const std::optional<DType> dtype = dtype_of(state.data_type());
    if (!dtype) return invalid("state '{}' has no data_type", printable(state.input_name()));
    TensorType type{*dtype, Shape(config.max_batch_size() > 0, 1)};
    for (const int64_t size : state.initial_state().empty() ? state.dims() : state.initial_state(0).dims())
      type.shape.push_back(size < 0 ? 1 : size);
    CUELIGHT_TRY(check_limits(type));
    CUELIGHT_ASSIGN(Tensor zeros, Tensor::allocate(std::move(type)));
    std::fill_n(zeros.mutable_data(), zeros.bytes().size(), std::byte{});
    CUELIGHT_ASSIGN(StateTensor tensor, runtime.make_state(state.input_name(), zeros));
    bindings.push_back({state.input_name(), state.output_name(), std::move(tensor)});
  }
  return bindings;
}

Result<size_t> configure_states(std::span<const std::string> patterns, const ModelInfo& model,
                                inference::ModelConfig& config) {
  size_t count = 0;
  for (const std::string& pattern : patterns) {
    const size_t equals = pattern.find('=');
    for (const Port& input : model.inputs) {
      const auto matched = match_pattern(std::string_view(pattern).substr(0, equals), input.name);
      if (!matched) continue;
      if (!input.dims || !input.dtype)
        return invalid("state '{}' has no declared shape; give it in config.pbtxt", printable(input.name));
      std::string output = pattern.substr(equals + 1);
      if (const size_t star = output.find('*'); star != std::string::npos) output.replace(star, 1, *matched);
      auto& state = *config.mutable_sequence_batching()->add_state();
      state.set_input_name(input.name);
      state.set_output_name(output);
      state.set_data_type(config_type_of(*input.dtype));
      // An open axis is the batch, or else the length of a cache that is still empty.
      for (size_t axis = config.max_batch_size() > 0; axis < input.dims->size(); ++axis)
        state.add_dims(
            std::max<int64_t>((*input.dims)[axis].min,
                              !(*input.dims)[axis].is_fixed() && is_batch_axis(model, input, output, axis)));
      ++count;
    }
  }
  return count;
}

Sequences::Sequences(const Model& model, const inference::SequenceBatching& config, size_t most,
                     Statistics& statistics)
    : model_(model), config_(config), most_(most), statistics_(statistics) {}

Sequences::~Sequences() { count(-std::ssize(open_)); }

void Sequences::count(int64_t change) {
  statistics_.update([&](auto& figures) { figures.sequences += change; });
}

Result<Inputs> Sequences::controls_for(const InferRequest& request) const {
  Inputs controls;
  for (const auto& input : config_.control_input()) {
    const auto port = std::ranges::find(model_.info().inputs, input.name(), &Port::name);
    Result<Tensor> value =
        port == model_.info().inputs.end() ? invalid("the model has none of that name")
        : input.control_size() != 1
            ? invalid("it must have one control")
            : control_value(input.control(0), request, Shape(port->dims ? port->dims->size() : 1, 1));
    if (!value) return within(fmt::format("control input '{}'", printable(input.name())), value.error());
    controls.push_back({input.name(), std::move(*value)});
  }
  return controls;
}

Status Sequences::check_controls() const {
  const Result<Inputs> numbered = controls_for({.sequence = uint64_t{1}});
  return numbered || controls_for({.sequence = "1"}) ? Status() : Failure(numbered.error());
}

Status Sequences::submit(const InferRequest& request, Dispatcher::Job job, Dispatcher& dispatcher) {
  if (!request.sequence)
    return invalid("the model keeps a state, so a request needs the parameter 'sequence_id'");
  CUELIGHT_ASSIGN(const Inputs controls, controls_for(request));
  std::ranges::copy(controls, std::back_inserter(job.inputs));
  const std::lock_guard lock(mutex_);
  const auto found = open_.find(*request.sequence);
  if (found == open_.end() && !request.starts_sequence)
    return invalid(
        "{} is not open: it has ended, was idle too long, or its first request lacked 'sequence_start'",
        sequence_text(*request.sequence));
  if (found == open_.end() && open_.size() >= most_)
    return unavailable("the server is overloaded: the model has {} open sequences", open_.size());
  const bool is_new = request.starts_sequence;
  if (!is_new) {
    job.states = found->second.states;
    job.priority = found->second.priority;
  } else if (!config_.state().empty()) {
    CUELIGHT_ASSIGN(job.states, model_.make_states());
  }
  Sequence sequence{.states = job.states, .priority = job.priority};
  sequence.last_use = Clock::now();
  if (!is_new) sequence.use = found->second.use;
  job.goes_alone = true;
  job.conversation = sequence.use.get();
  job.done = [use = sequence.use, done = std::move(job.done)](const Inputs& inputs, Dispatcher::Ended ended) {
    done(inputs, std::move(ended));
  };
  CUELIGHT_TRY(dispatcher.submit(std::move(job)));
  const int64_t before = std::ssize(open_);
  open_.insert_or_assign(*request.sequence, std::move(sequence));
  if (request.ends_sequence) open_.erase(*request.sequence);
  count(std::ssize(open_) - before);
  return {};
}

bool Sequences::has(const SequenceId& id) const {
  const std::lock_guard lock(mutex_);
  return open_.contains(id);
}

void Sequences::forget(const SequenceId& id) {
  const std::lock_guard lock(mutex_);
  count(-static_cast<int64_t>(open_.erase(id)));
}

size_t Sequences::forget_idle() {
  const uint64_t given = config_.max_sequence_idle_microseconds();
  std::chrono::duration<double> limit = kSequenceIdleTime;
  if (given != 0) limit = std::chrono::duration<double, std::micro>(given);
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  for (auto& [id, sequence] : open_) {
    if (sequence.use.use_count() > 1) sequence.last_use = now;
  }
  count(-static_cast<int64_t>(
      std::erase_if(open_, [&](const auto& entry) { return now - entry.second.last_use > limit; })));
  return open_.size();
}

}  // namespace cuelight::server
