#include <array>
#include <utility>

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/recurrent/cells.h"
#include "cuelight/devices/cpu/kernels/recurrent/quantized_weights.h"

namespace cuelight::cpu {
namespace {

using Input = RecurrentLayer::Input;
using Output = RecurrentLayer::Output;

// A slice takes some rows of the batch through all time steps of one direction. Each step reads all of R,
// which with fewer rows than the least takes longer than the arithmetic.
constexpr int64_t kLeastSliceRows = 8;
constexpr int64_t kMostSliceRows = 32;
constexpr int64_t kWantedSlices = 8;
// The inputs of several steps are multiplied together, to make about this many rows.
constexpr int64_t kInputRows = 96;

// The matrices of W or R, transposed and packed: ahead of the runs if they are constant, else by each slice.
template <class T>
class GateWeights {
 public:
  using Packed = Factor<T>;

  // The last `apart` of a direction's `rows` make a factor of their own.
  GateWeights(size_t input, int64_t rows, int64_t apart, int64_t depth)
      : input_(input), columns_{rows - apart, apart}, depth_(depth) {}

  Status pack_constant(const Binding& binding, int64_t directions) {
    const Tensor* weights = binding.constant(input_);
    if (!weights || depth_ == 0) return {};
    const auto fill = [&](std::byte* to) {
      for (int64_t direction = 0; direction < directions; ++direction)
        pack(weights->values<T>().data(), direction,
             reinterpret_cast<T*>(to) + direction * packed_elements());
    };
    const std::string recipe = fmt::format("gates {} of {}x{}+{} as {}", panel_columns(), depth_, columns_[0],
                                           columns_[1], name_of(weights->dtype()));
    CUELIGHT_ASSIGN(packed_,
                    binding.pack(recipe, {input_}, directions * packed_elements() * sizeof(T), fill));
    return {};
  }

  int64_t scratch_elements() const { return packed_ ? 0 : packed_elements(); }

  std::array<Factor<T>, 2> factors(const Slice& slice, int64_t direction, T* scratch) const {
    if (!packed_ && depth_ > 0) pack(slice.in<T>(input_), direction, scratch);
    const T* data =
        packed_ ? reinterpret_cast<const T*>(packed_.get()) + direction * packed_elements() : scratch;
    return {{{data, depth_, columns_[0]}, {data + part_elements(0), depth_, columns_[1]}}};
  }

 private:
  int64_t part_elements(size_t part) const { return Factor<T>::packed_elements(depth_, columns_[part]); }
  int64_t packed_elements() const { return part_elements(0) + part_elements(1); }

  void pack(const T* weights, int64_t direction, T* to) const {
    const T* own = weights + direction * (columns_[0] + columns_[1]) * depth_;
    Factor<T>::pack({own, 1, depth_}, depth_, columns_[0], to);
    Factor<T>::pack({own + columns_[0] * depth_, 1, depth_}, depth_, columns_[1], to + part_elements(0));
  }

  size_t input_;
  std::array<int64_t, 2> columns_;
  int64_t depth_;
  PackedWeights packed_;
};

template <class T, class Weights = GateWeights<T>>
class Recurrence {
  using Cells = RecurrentCells<T, typename Weights::Packed>;
  // Then each product has one scale for the whole batch, which is therefore one slice.
  static constexpr bool kIsQuantized = std::is_same_v<Weights, QuantizedGateWeights>;

 public:
  Recurrence(const Binding& binding, const RecurrentLayer& layer)
      : layer_(layer),
        width_(layer.gates * layer.hidden),
        rows_(kIsQuantized
                  ? layer.batch
                  : std::min(layer.batch, std::clamp(ceil_div(layer.batch * layer.directions, kWantedSlices),
                                                     kLeastSliceRows, kMostSliceRows))),
        chunk_steps_(std::clamp<int64_t>(layer.steps, 1, std::max<int64_t>(kInputRows / rows_, 1))),
        weights_(Input::kWeights, width_, 0, layer.inputs),
        recurrence_(Input::kRecurrence, width_, layer.cell == RecurrentLayer::Cell::kGru ? layer.hidden : 0,
                    layer.hidden) {
    for (size_t index = 0; index < has_input_.size(); ++index) has_input_[index] = binding.has_input(index);
    for (size_t index = 0; index < has_output_.size(); ++index)
      has_output_[index] = binding.has_output(index);
  }

  Result<Kernel> kernel(const Binding& binding) && {
    CUELIGHT_TRY(weights_.pack_constant(binding, layer_.directions));
    CUELIGHT_TRY(recurrence_.pack_constant(binding, layer_.directions));
    const int64_t elements = weights_.scratch_elements() + recurrence_.scratch_elements() + width_ +
                             rows_ * (2 * layer_.hidden + chunk_steps_ * (layer_.inputs + width_));
    return Kernel{layer_.directions * ceil_div(layer_.batch, rows_), elements * sizeof(T),
                  [*this](const Slice& slice) { run(slice); }};
  }

 private:
  // What a slice works on.
  struct Share {
    const Slice& slice;
    int64_t direction, first, rows;
    int64_t steps;
    const int32_t* lengths;  // Of its rows. Null if each has all the steps.
    bool runs_backward;

    int64_t length(int64_t row) const { return lengths ? lengths[row] : steps; }
    // Where in its sequence a row is at this step.
    int64_t time(int64_t row, int64_t step) const { return runs_backward ? length(row) - 1 - step : step; }
  };

  void run(const Slice& slice) const {
    Share share{slice, slice.index % layer_.directions, slice.index / layer_.directions * rows_};
    share.rows = std::min(rows_, layer_.batch - share.first);
    share.runs_backward = layer_.last_runs_backward && share.direction == layer_.directions - 1;
    share.steps = layer_.steps;
    if (has_input_[Input::kLengths]) share.lengths = slice.in<int32_t>(Input::kLengths) + share.first;
    const std::optional<int64_t> checked = longest_length(share);
    if (!checked) return;
    const int64_t longest = *checked;

    auto* scratch = reinterpret_cast<T*>(slice.scratch);
    const auto take = [&](int64_t elements) { return std::exchange(scratch, scratch + elements); };
    auto weights = weights_.factors(slice, share.direction, take(weights_.scratch_elements()))[0];
    if constexpr (kIsQuantized) {
      weights.a_quantization =
          dynamic_quantization(slice.in<float>(Input::kX), longest * layer_.batch * layer_.inputs);
    }
    const auto recurrence = recurrence_.factors(slice, share.direction, take(recurrence_.scratch_elements()));
    T* const bias = take(width_);
    const Cells cells{
        .layer = layer_,
        .functions = &layer_.functions[share.direction * layer_.functions.size() / layer_.directions],
        .recurrence = recurrence[0],
        .hidden_recurrence = recurrence[1],
        .hidden_bias = add_biases(share, bias),
        .peepholes = has_input_[Input::kPeepholes]
                         ? slice.in<T>(Input::kPeepholes) + share.direction * 3 * layer_.hidden
                         : nullptr,
        .rows = share.rows,
        .hidden = take(rows_ * layer_.hidden),
        .second = take(rows_ * layer_.hidden)};
    T* const inputs = take(chunk_steps_ * rows_ * layer_.inputs);
    T* const gates = take(chunk_steps_ * rows_ * width_);
    start_state(share, Input::kFirstHidden, cells.hidden);
    start_state(share, Input::kFirstCell, cells.second);

    for (int64_t first = 0; first < longest; first += chunk_steps_) {
      const int64_t steps = std::min(chunk_steps_, longest - first);
      gather_inputs(share, first, steps, inputs);
      for (int64_t row = 0; row < steps * share.rows; ++row) std::copy_n(bias, width_, gates + row * width_);
      weights.times({inputs, layer_.inputs}, {gates, width_}, steps * share.rows, true);
      for (int64_t step = 0; step < steps; ++step) {
        stop_point(share.rows * width_ * layer_.hidden);
        const auto has_ended = [&](int64_t row) { return first + step >= share.length(row); };
        cells.step(gates + step * share.rows * width_, has_ended);
        write_step(share, first + step, cells);
        // Rows that have ended count towards the next scale. ONNX Runtime reads them from Y, where there is
        // one.
        for (int64_t row = 0; kIsQuantized && has_output_[Output::kAllHidden] && row < share.rows; ++row) {
          if (has_ended(row)) std::fill_n(cells.hidden + row * layer_.hidden, layer_.hidden, T{0});
        }
      }
    }
    write_padding(share);
  }

  // Fails the run, and gives nothing, if one is out of range.
  std::optional<int64_t> longest_length(const Share& share) const {
    int64_t longest = 0;
    for (int64_t row = 0; row < share.rows; ++row) {
      const int64_t length = share.length(row);
      if (length < 0 || length > layer_.steps) {
        share.slice.fail(fmt::format("sequence_lens holds {}, but there are {} steps", length, layer_.steps));
        return std::nullopt;
      }
      longest = std::max(longest, length);
    }
    return longest;
  }

  // Sums the biases of W and R, and returns the part that has to be added elsewhere, or null.
  const T* add_biases(const Share& share, T* sums) const {
    std::fill_n(sums, width_, T{0});
    if (!has_input_[Input::kBias]) return nullptr;
    const T* biases = share.slice.template in<T>(Input::kBias) + share.direction * 2 * width_;
    const int64_t summed = width_ - (layer_.resets_after_product ? layer_.hidden : 0);
    for (int64_t i = 0; i < width_; ++i) sums[i] = biases[i] + (i < summed ? biases[width_ + i] : 0);
    return summed < width_ ? biases + width_ + summed : nullptr;
  }

  int64_t state_offset(const Share& share, int64_t row) const {
    const int64_t sample = share.first + row;
    return layer_.hidden * (layer_.is_batch_first ? sample * layer_.directions + share.direction
                                                  : share.direction * layer_.batch + sample);
  }
  // Which of X's rows this is.
  int64_t token(const Share& share, int64_t row, int64_t time) const {
    const int64_t sample = share.first + row;
    return layer_.is_batch_first ? sample * layer_.steps + time : time * layer_.batch + sample;
  }
  T* hidden_output(const Share& share, int64_t row, int64_t time) const {
    const int64_t offset =
        layer_.is_batch_first
            ? (token(share, row, time) * layer_.directions + share.direction) * layer_.hidden
            : time * layer_.directions * layer_.batch * layer_.hidden + state_offset(share, row);
    return share.slice.template out<T>(Output::kAllHidden) + offset;
  }

  void start_state(const Share& share, size_t input, T* state) const {
    std::fill_n(state, share.rows * layer_.hidden, T{0});
    for (int64_t row = 0; has_input_[input] && row < share.rows; ++row)
      std::copy_n(share.slice.template in<T>(input) + state_offset(share, row), layer_.hidden,
                  state + row * layer_.hidden);
  }

  // A row whose sequence has ended goes on with zeros, and nothing reads what comes of it.
  void gather_inputs(const Share& share, int64_t first, int64_t steps, T* to) const {
    for (int64_t step = first; step < first + steps; ++step) {
      for (int64_t row = 0; row < share.rows; ++row, to += layer_.inputs) {
        if (step >= share.length(row)) {
          std::fill_n(to, layer_.inputs, T{0});
        } else {
          std::copy_n(share.slice.template in<T>(Input::kX) +
                          token(share, row, share.time(row, step)) * layer_.inputs,
                      layer_.inputs, to);
        }
      }
    }
  }

  void write_step(const Share& share, int64_t step, const Cells& cells) const {
    const int64_t size = layer_.hidden;
    for (int64_t row = 0; row < share.rows; ++row) {
      if (step < share.length(row) && has_output_[Output::kAllHidden])
        std::copy_n(cells.hidden + row * size, size, hidden_output(share, row, share.time(row, step)));
      for (const size_t output : {Output::kLastHidden, Output::kLastCell}) {
        if (step + 1 != share.length(row) || !has_output_[output]) continue;
        std::copy_n((output == Output::kLastCell ? cells.second : cells.hidden) + row * size, size,
                    share.slice.template out<T>(output) + state_offset(share, row));
      }
    }
  }

  // Zeros follow the end of a sequence, and are the last values of an empty one.
  void write_padding(const Share& share) const {
    for (int64_t row = 0; row < share.rows; ++row) {
      for (int64_t time = share.length(row); has_output_[Output::kAllHidden] && time < layer_.steps; ++time) {
        stop_point(layer_.hidden);
        std::fill_n(hidden_output(share, row, time), layer_.hidden, T{0});
      }
      for (const size_t output : {Output::kLastHidden, Output::kLastCell}) {
        if (share.length(row) == 0 && has_output_[output])
          std::fill_n(share.slice.template out<T>(output) + state_offset(share, row), layer_.hidden, T{0});
      }
    }
  }

  RecurrentLayer layer_;
  int64_t width_;  // Of all gates.
  int64_t rows_, chunk_steps_;
  Weights weights_, recurrence_;
  std::array<bool, Input::kPeepholes + 1> has_input_;
  std::array<bool, Output::kLastCell + 1> has_output_;
};

Result<Kernel> make_recurrent(const Binding& binding) {
  CUELIGHT_ASSIGN(const RecurrentLayer layer, recurrent_layer(binding));
  if (layer.is_quantized) return Recurrence<float, QuantizedGateWeights>(binding, layer).kernel(binding);
  if (binding.input(0).dtype == DType::kFloat64) return Recurrence<double>(binding, layer).kernel(binding);
  return Recurrence<float>(binding, layer).kernel(binding);
}

}  // namespace

void add_recurrent_kernels(Kernels& kernels) {
  for (const char* name : {"RNN", "GRU", "LSTM", "com.microsoft.DynamicQuantizeLSTM"})
    kernels[name] = make_recurrent;
}

}  // namespace cuelight::cpu
