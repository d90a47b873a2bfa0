#pragma once

#include <numbers>

#include "support/graph_builder.h"

namespace cuelight::test {

// A seeded graph of all that the compiler fuses, and of near misses, as any tensor may be read again or be an
// output. It takes "x" of [n,8,6,8], "mask" of [6,6], and "gain" of [8], which has a default.
class FusableGraph {
 public:
  static Plan make(unsigned seed, int layers) {
    FusableGraph graph(seed);
    ValueId last = graph.maps_[0];
    for (int layer = 0; layer < layers; ++layer) last = graph.add_layer(last);
    std::vector<ValueId> outputs = {last};
    while (graph.one_in(2)) outputs.push_back(graph.any());
    return graph.builder_.plan(outputs);
  }

 private:
  using Ints = std::vector<int64_t>;

  explicit FusableGraph(unsigned seed)
      : random_(seed),
        maps_{builder_.input("x", {-1, 8, 6, 8})},
        mask_(builder_.input("mask", {6, 6})),
        gain_(builder_.input_with_default("gain", weights({8}))) {}

  bool one_in(unsigned count) { return random_() % count == 0; }
  ValueId any() { return maps_[random_() % maps_.size()]; }
  Tensor weights(Shape shape) { return random_floats(std::move(shape), random_(), -0.3F, 0.3F); }
  ValueId weight(Shape shape) { return builder_.constant(weights(std::move(shape))); }
  ValueId number(double value) { return builder_.constant(floats({}, {static_cast<float>(value)})); }
  ValueId ints(const Ints& values) { return builder_.constant(int64s({std::ssize(values)}, values)); }
  ValueId per_column() { return one_in(3) ? gain_ : weight({8}); }

  // For a result with the shape of "x".
  ValueId map(const std::string& op, std::vector<ValueId> inputs, std::vector<Attribute> attributes = {}) {
    if ((op == "Add" || op == "Mul") && one_in(2)) std::swap(inputs[0], inputs[1]);
    return maps_.emplace_back(builder_.node(op, std::move(inputs), std::move(attributes)));
  }

  ValueId add_layer(ValueId x) {
    switch (random_() % 8) {
      case 0:
        return epilogue(affines(map("Conv", {x, weight({8, 8, 3, 3})}, {{"pads", Ints{1, 1, 1, 1}}})));
      case 1:
        return epilogue(affines(x));
      case 2:
        return epilogue(map("Add", {map("MatMul", {x, weight({8, 8})}), per_column()}));
      case 3:
        return layer_norm(x);
      case 4:
        return attention(x);
      case 5:
        return shape_arithmetic(x);
      case 6:
        return needless_reader(x);
      default:
        return in_either_layout(x);
    }
  }

  ValueId affines(ValueId x) {
    if (!one_in(4)) {
      const ValueId variance = builder_.constant(random_floats({8}, random_(), 0.5F, 1));
      x = map("BatchNormalization", {x, per_column(), weight({8}), weight({8}), variance});
    }
    while (one_in(2)) x = map(one_in(2) ? "Mul" : "Add", {x, weight({8, 1, 1})});
    return x;
  }

  ValueId epilogue(ValueId x) {
    if (one_in(3)) x = map("Sum", {x, map("Conv", {any(), weight({8, 8, 1, 1})})});
    if (one_in(3)) x = map("Add", {x, any()});
    switch (random_() % 6) {
      case 0:
        return map("Relu", {x});
      case 1:
        return map("Clip", {x, number(-1), number(1)});
      case 2:
        return map("Mul", {x, map("Sigmoid", {x})});
      case 3:
        return gelu(x, map("Erf", {map("Div", {x, number(std::numbers::sqrt2)})}));
      case 4: {
        const ValueId cube = one_in(2) ? map("Pow", {x, number(3)}) : map("Mul", {map("Mul", {x, x}), x});
        const ValueId cubic = map("Add", {x, map("Mul", {cube, number(0.044715)})});
        return gelu(x, map("Tanh", {map("Mul", {cubic, number(std::sqrt(2 / std::numbers::pi))})}));
      }
      default:
        return x;
    }
  }

  ValueId gelu(ValueId x, ValueId curve) {
    std::vector<ValueId> factors = {x, map("Add", {curve, number(1)}), number(0.5)};
    std::rotate(factors.begin(), factors.begin() + static_cast<int>(random_() % 3), factors.end());
    return map("Mul", {map("Mul", {factors[0], factors[1]}), factors[2]});
  }

  ValueId layer_norm(ValueId x) {
    const ValueId centred = map("Sub", {x, builder_.node("ReduceMean", {x, ints({-1})})});
    const ValueId square = one_in(2) ? map("Pow", {centred, number(2)}) : map("Mul", {centred, centred});
    const ValueId variance = builder_.node("ReduceMean", {square, ints({-1})});
    x = map("Div", {centred, builder_.node("Sqrt", {builder_.node("Add", {variance, number(1e-5)})})});
    if (!one_in(4)) x = map("Mul", {x, per_column()});
    return one_in(4) ? x : map("Add", {x, per_column()});
  }

  ValueId attention(ValueId x) {
    const auto scaled = [&](ValueId value) {
      return one_in(2) ? value : builder_.node(one_in(2) ? "Mul" : "Div", {value, number(0.7)});
    };
    const auto transposed = [&](ValueId value, const Ints& order) {
      return builder_.node("Transpose", {value}, {{"perm", order}});
    };
    const Ints rows_and_columns = {0, 1, 3, 2};
    ValueId scores =
        scaled(builder_.node("MatMul", {scaled(x), scaled(transposed(scaled(any()), rows_and_columns))}));
    if (!one_in(3))
      scores = builder_.node("Add", one_in(2) ? std::vector{scores, mask_} : std::vector{mask_, scores});
    const ValueId values = one_in(2) ? x : transposed(transposed(x, rows_and_columns), rows_and_columns);
    x = map("MatMul", {builder_.node("Softmax", {scores}), values});
    return one_in(2) ? epilogue(x) : transposed(transposed(x, rows_and_columns), rows_and_columns);
  }

  // Later nodes need the results ahead of the run: one for a shape, and one to fold into a convolution.
  ValueId shape_arithmetic(ValueId x) {
    const ValueId shape = builder_.node("Shape", {any()});
    const ValueId channels =
        builder_.node("Cast", {builder_.node("Gather", {shape, ints({1})})}, {{"to", int64_t{1}}});
    const ValueId factor = builder_.node("Sin", {channels});
    x = map("Reshape", {builder_.node("Flatten", {x}), builder_.node("Abs", {shape})});
    return map("Mul", {map("Conv", {x, weight({8, 8, 1, 1})}), factor});
  }

  // Reads a tensor for an empty result or for a shape, so that no run of the whole model computes the reader.
  ValueId needless_reader(ValueId x) {
    if (one_in(2)) return map("Reshape", {x, builder_.node("Shape", {builder_.node("Neg", {any()})})});
    return map("Concat", {x, builder_.node("Slice", {any(), ints({0}), ints({0}), ints({1})})},
               {{"axis", int64_t{1}}});
  }

  ValueId in_either_layout(ValueId x) {
    const std::array unary = {"Sin", "Tanh", "Erf", "Softplus", "Elu", "HardSwish", "Gelu", "Sigmoid"};
    x = map(unary[random_() % unary.size()], {map("Conv", {x, weight({8, 8, 1, 1})})});
    x = map(unary[random_() % unary.size()], {x});
    if (one_in(2)) return map(one_in(2) ? "Max" : "Mean", {x, any(), weight({8, 1, 1})});
    const ValueId half = builder_.node("Cast", {x}, {{"to", static_cast<int64_t>(DType::kFloat16)}});
    return map("Cast", {builder_.node("Exp", {builder_.node("Sin", {half})})}, {{"to", int64_t{1}}});
  }

  std::mt19937 random_;
  GraphBuilder builder_;
  std::vector<ValueId> maps_;
  ValueId mask_;
  ValueId gain_;
};

}  // namespace cuelight::test
