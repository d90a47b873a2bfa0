#include "arithmetic.h"

#include <vector>

// The products are most of the work, and checking each of their accesses would take minutes. What they read
// has been copied out with checks.
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined"), noinline))

namespace cuelight::test {
namespace {

using cuda::load;

// Backwards, as no kernel may count on an order.
struct SerialTeam {
  template <class Visit>
  void each(int64_t count, Visit visit) const {
    while (count-- > 0) visit(count);
  }

  template <class T, class Combine, class Term>
  T fold(int64_t count, T result, Combine combine, Term term) const {
    each(count, [&](int64_t index) { result = combine(result, term(index)); });
    return result;
  }
};

// sums += row * matrix
UNCHECKED void add_products(const float* __restrict row, const float* __restrict matrix, int64_t depth,
                            int64_t columns, float* __restrict sums) {
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t column = 0; column < columns; ++column)
      sums[column] += row[k] * matrix[k * columns + column];
  }
}

int64_t offset_in(const cuda::ProductCall::Matrices& matrices, int64_t matrix, int64_t row, int64_t column) {
  if (matrices.is_transposed) std::swap(row, column);
  return matrix * matrices.batch_stride + row * matrices.stride + column;
}

}  // namespace

void compute(const cuda::Kernel& kernel, const cuda::Operands& operands) {
  std::visit(
      [&]<class T>(const T& own) {
        const SerialTeam team;
        if constexpr (cuda::ByElement<T>) {
          team.each(own.elements(), [&](int64_t index) { own.element(operands, index); });
        } else {
          team.each(own.rows(), [&](int64_t row) { own.row(operands, row, team); });
        }
      },
      kernel);
}

void compute(const cuda::ProductCall& call, const cuda::Operands& operands) {
  const auto& [y, a, b, bias, addend, workspace] = operands.at;
  std::vector<float> right(call.depth * call.columns), left(call.depth), sums;
  for (int64_t matrix = 0; matrix < call.batch; ++matrix) {
    for (int64_t k = 0; k < call.depth; ++k) {
      for (int64_t column = 0; column < call.columns; ++column)
        right[k * call.columns + column] = load<float>(b, call.dtype, offset_in(call.b, matrix, k, column));
    }
    for (int64_t row = 0; row < call.rows; ++row) {
      for (int64_t k = 0; k < call.depth; ++k)
        left[k] = load<float>(a, call.dtype, offset_in(call.a, matrix, row, k));
      sums.assign(call.columns, 0);
      add_products(left.data(), right.data(), call.depth, call.columns, sums.data());
      for (int64_t column = 0; column < call.columns; ++column) {
        const int64_t at = offset_in(call.y, matrix, row, column);
        float value = call.alpha * sums[column];
        if (call.has_addend) value += load<float>(addend, call.dtype, at);
        if (call.has_bias) value += load<float>(bias, call.dtype, column);
        cuda::store(y, call.dtype, at, value);
      }
    }
  }
}

void compute(const cuda::ConvolutionCall& call, const cuda::Operands& operands) {
  const cuda::Slide &down = call.down, &across = call.across;
  const int64_t channels = call.channels / call.groups, filters = call.filters / call.groups;
  const int64_t depth = down.kernel * across.kernel * channels;
  std::vector<float> weights(depth * filters), patch(depth), sums;
  for (int64_t group = 0; group < call.groups; ++group) {
    for (int64_t at = 0; at < depth * filters; ++at)
      weights[at % depth * filters + at / depth] =
          load<float>(operands.at[2], call.dtype, group * depth * filters + at);
    for (int64_t pixel = 0; pixel < call.images * down.output * across.output; ++pixel) {
      for (int64_t tap = 0; tap < down.kernel * across.kernel; ++tap) {
        const int64_t y = down.place(pixel / across.output % down.output, tap / across.kernel);
        const int64_t x = across.place(pixel % across.output, tap % across.kernel);
        const int64_t source = (pixel / across.output / down.output * down.input + y) * across.input + x;
        const bool is_inside = y >= 0 && y < down.input && x >= 0 && x < across.input;
        for (int64_t channel = 0; channel < channels; ++channel) {
          patch[tap * channels + channel] =
              is_inside ? load<float>(operands.at[1], call.dtype,
                                      source * call.channels + group * channels + channel)
                        : 0;
        }
      }
      sums.assign(filters, 0);
      add_products(patch.data(), weights.data(), depth, filters, sums.data());
      for (int64_t filter = 0; filter < filters; ++filter) {
        const int64_t at = pixel * call.filters + group * filters + filter;
        cuda::store(operands.at[0], call.dtype, at,
                    sums[filter] + (call.adds_to_output ? load<float>(operands.at[0], call.dtype, at) : 0));
      }
    }
  }
}

}  // namespace cuelight::test
