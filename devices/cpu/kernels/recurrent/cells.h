#pragma once

#include "cuelight/devices/cpu/kernels/matrix/factor.h"
#include "cuelight/devices/cpu/kernels/recurrent/gate_functions.h"

namespace cuelight::cpu {

// One time step of one direction, for some rows of the batch.
template <class T, class Packed>
struct RecurrentCells {
  const RecurrentLayer& layer;
  const GateFunction* functions;
  // The transposed R. A GRU has its hidden gate's apart.
  Packed recurrence, hidden_recurrence;
  const T* hidden_bias;  // Of that gate's R, where it comes before the reset. May be null.
  const T* peepholes;    // May be null.
  int64_t rows;
  // Each [rows, hidden]. The second is an LSTM's cell state, and a GRU's room for a product.
  T* hidden;
  T* second;

  // `gates` [rows, gates * hidden] holds the inputs' part of the sums and the biases, and is overwritten.
  // Except in a GRU, a row keeps its state once has_ended(row).
  template <class HasEnded>
  void step(T* gates, HasEnded has_ended) const {
    const int64_t size = layer.hidden;
    const Rows<T> sums{gates, layer.gates * size};
    recurrence.times({hidden, size}, sums, rows, true);
    if (layer.cell == RecurrentLayer::Cell::kGru) return finish_gru(sums);
    for (int64_t row = 0; row < rows; ++row) {
      if (has_ended(row)) continue;
      stop_point(size);
      T* const own = sums.from(row, 0).data;
      if (layer.cell == RecurrentLayer::Cell::kLstm) {
        finish_lstm(own, hidden + row * size, second + row * size);
      } else {
        activate(0, own, size);
        std::copy_n(own, size, hidden + row * size);
      }
    }
  }

 private:
  void activate(size_t function, T* values, int64_t count) const {
    if (layer.clip) {
      const T clip = *layer.clip;
      for (T& value : std::span(values, count)) value = std::clamp(value, -clip, clip);
    }
    apply_gate_function(functions[function], values, count);
  }

  void add_products(T* sums, const T* a, const T* b) const {
    for (int64_t i = 0; i < layer.hidden; ++i) sums[i] += a[i] * b[i];
  }

  void finish_lstm(T* gates, T* h, T* c) const {
    const int64_t size = layer.hidden;
    T* const input = gates;
    T* const output = gates + size;
    T* const forget = gates + 2 * size;
    T* const candidate = gates + 3 * size;
    if (peepholes) {
      add_products(input, peepholes, c);
      add_products(forget, peepholes + 2 * size, c);
    }
    activate(0, input, size);
    if (layer.couples_forget) {
      for (int64_t i = 0; i < size; ++i) forget[i] = 1 - input[i];
    } else {
      activate(0, forget, size);
    }
    activate(1, candidate, size);
    for (int64_t i = 0; i < size; ++i) h[i] = c[i] = forget[i] * c[i] + input[i] * candidate[i];
    if (peepholes) add_products(output, peepholes + size, c);
    activate(0, output, size);
    apply_gate_function(functions[2], h, size);  // Only the gates are clipped.
    for (int64_t i = 0; i < size; ++i) h[i] *= output[i];
  }

  // The gates are update, reset and hidden.
  void finish_gru(Rows<T> gates) const {
    const int64_t size = layer.hidden;
    for (int64_t row = 0; row < rows; ++row) {
      activate(0, gates.from(row, 0).data, 2 * size);
      T* const product = second + row * size;
      if (hidden_bias) {
        std::copy_n(hidden_bias, size, product);
      } else {
        std::fill_n(product, size, T{0});
      }
      if (!layer.resets_after_product) add_products(product, gates.from(row, size).data, hidden + row * size);
    }
    if (layer.resets_after_product) {
      hidden_recurrence.times({hidden, size}, {second, size}, rows, true);
    } else {
      hidden_recurrence.times({second, size}, gates.from(0, 2 * size), rows, true);
    }
    for (int64_t row = 0; row < rows; ++row) {
      const T* update = gates.from(row, 0).data;
      T* const candidate = gates.from(row, 2 * size).data;
      T* const h = hidden + row * size;
      if (layer.resets_after_product) add_products(candidate, update + size, second + row * size);
      activate(1, candidate, size);
      for (int64_t i = 0; i < size; ++i) h[i] = (1 - update[i]) * candidate[i] + update[i] * h[i];
    }
  }
};

}  // namespace cuelight::cpu
