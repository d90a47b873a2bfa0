#include <array>
#include <cfloat>

#include "cuelight/devices/cpu/kernels/matrix/gemm.h"
#include "cuelight/runtime/ops/common/checks.h"
#include "devices/float_reference.h"

namespace cuelight::test {
namespace {

// Of operands with two axes or more.
Tensor naive_product(const Tensor& a, const Tensor& b) {
  const auto batch_of = [](const Tensor& x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  Shape shape = must(broadcast(batch_of(a), batch_of(b)));
  shape.insert(shape.end(), {a.shape().end()[-2], b.shape().back()});
  return tabulated(shape, [&](const Shape& at) {
    Shape in_a = at;
    Shape in_b = at;
    double sum = 0;
    for (int64_t k = 0; k < a.shape().back(); ++k) {
      in_a.back() = in_b.end()[-2] = k;
      sum += element_at(a, in_a) * element_at(b, in_b);
    }
    return sum;
  });
}

Tensor naive_transpose(const Tensor& x, const Shape& permutation) {
  return tabulated(permuted(x.shape(), permutation), [&](const Shape& at) {
    Shape source(at.size());
    for (size_t axis = 0; axis < at.size(); ++axis) source[permutation[axis]] = at[axis];
    return element_at(x, source);
  });
}

// With B packed ahead, and packed during the run: both give the same bits.
void expect_product(Call call, const Tensor& expected) {
  for_each_instruction_set([&] {
    call.first_constant = SIZE_MAX;
    const Tensor computed = run(call);
    EXPECT_TRUE(is_close(computed, expected));
    call.first_constant = 1;
    EXPECT_TRUE(is_close(run(call), computed, 0));
  });
}

void expect_fused_product(const Tensor& a, const Tensor& b, const Activation& activation) {
  SCOPED_TRACE(to_string(a.shape()) + to_string(b.shape()));
  const Tensor product = naive_product(a, b);
  const Tensor bias = random_floats({b.shape().back()}, 3);
  const Tensor residual = random_floats(product.shape(), 4);
  expect_product({.op = "MatMul", .inputs = {a, b, bias, residual}, .form = NodeForm{activation}},
                 tabulated(product.shape(), [&](const Shape& at) {
                   return activated(
                       activation, element_at(product, at) + element_at(bias, at) + element_at(residual, at));
                 }));
}

TEST(MatMul, CoversEveryTileAndTail) {
  for (int64_t rows = 1; rows <= 17; ++rows) {
    for (const int64_t columns : {1, 4, 7, 8, 12, 16, 23, 32, 47, 48, 49, 64}) {
      expect_fused_product(random_floats({rows, 5}, 1), random_floats({5, columns}, 2), {});
    }
  }
}

TEST(MatMul, JoinsPassesAndBlocks) {
  const std::vector<std::array<int64_t, 3>> sizes = {{13, 1100, 21}, {1, 1500, 101}, {401, 9, 53},
                                                     {110, 1024, 3}, {50, 70, 210},  {9, 0, 19},
                                                     {0, 4, 3},      {3, 4, 0}};
  for (const auto& [rows, depth, columns] : sizes) {
    expect_fused_product(random_floats({rows, depth}, 1), random_floats({depth, columns}, 2),
                         {Activation::Kind::kRelu});
  }
  // An activation that follows each of several passes, rather than each tile.
  expect_fused_product(random_floats({401, 9}, 1), random_floats({9, 53}, 2), {Activation::Kind::kSilu});
  expect_fused_product(random_floats({13, 1100}, 1), random_floats({1100, 21}, 2), {Activation::Kind::kSilu});
}

TEST(MatMul, PassesNanAndInfinityThroughEveryActivation) {
  const Tensor a = with_element(with_element(random_floats({11, 6}, 1), 8, NAN), 63, INFINITY);
  const Tensor b = with_element(random_floats({6, 53}, 2), 52, NAN);
  for (const Activation& activation : every_activation()) expect_fused_product(a, b, activation);
}

TEST(MatMul, BroadcastsBatches) {
  const std::vector<std::pair<Shape, Shape>> shapes = {
      {{2, 3, 5, 4}, {4, 19}},   {{5, 4}, {3, 4, 19}},        {{2, 1, 5, 4}, {3, 4, 7}},
      {{3, 5, 4}, {1, 1, 4, 7}}, {{2, 60, 70}, {2, 70, 130}}, {{700, 2, 3}, {700, 3, 2}},
      {{2, 3, 0}, {2, 0, 5}}};
  for (const auto& [a, b] : shapes) expect_fused_product(random_floats(a, 1), random_floats(b, 2), {});
}

TEST(MatMul, DropsTheAxisOfAVector) {
  const Tensor vector = floats({2}, {1, 10});
  const Tensor stack = floats({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  expect_product({"MatMul", {vector, vector}}, floats({}, {101}));
  expect_product({"MatMul", {vector, stack}}, floats({2, 2}, {31, 42, 75, 86}));
  expect_product({"MatMul", {stack, vector}}, floats({2, 2}, {21, 43, 65, 87}));
}

TEST(MatMul, GivesARowTheSameBitsBesideAnyOtherRows) {
  const Tensor a = random_floats({60, 700}, 1);
  const Tensor b = random_floats({700, 37}, 2);
  for_each_instruction_set([&] {
    const Tensor all = run({"MatMul", {a, b}});
    const Tensor last = run({"MatMul", {Tensor({DType::kFloat32, {700}}, &a.values<float>()[59 * 700]), b}});
    EXPECT_TRUE(same_bits(last, Tensor(last.type(), &all.values<float>()[59 * 37])));
  });
}

TEST(Gemm, HonoursEveryAttributeAndShapeOfC) {
  const Tensor a = random_floats({101, 261}, 1);
  const Tensor b = random_floats({261, 22}, 2);
  const Tensor product = naive_product(a, b);
  const Tensor residual = random_floats(product.shape(), 3);
  const std::array<Tensor, 2> stored_a = {a, naive_transpose(a, {1, 0})};
  const std::array<Tensor, 2> stored_b = {b, naive_transpose(b, {1, 0})};
  const Activation activation{Activation::Kind::kLeakyRelu, 0.5f};
  int64_t transposes = 0;
  for (const auto& factors : {std::pair{1.f, 1.f}, {-0.5f, 1.f}, {1.f, 3.f}}) {
    for (const Shape& c_shape : {Shape{}, {22}, {1, 22}, {101, 1}, {101, 22}}) {
      const Tensor c = random_floats(c_shape, 4);
      const int64_t transpose_a = transposes % 2;
      const int64_t transpose_b = transposes++ / 2 % 2;
      expect_product({.op = "Gemm",
                      .inputs = {stored_a[transpose_a], stored_b[transpose_b], c, residual},
                      .attributes = {{"alpha", factors.first},
                                     {"beta", factors.second},
                                     {"transA", transpose_a},
                                     {"transB", transpose_b}},
                      .form = NodeForm{activation}},
                     tabulated(product.shape(), [&](const Shape& at) {
                       return activated(activation, factors.first * element_at(product, at) +
                                                        factors.second * element_at(c, at) +
                                                        element_at(residual, at));
                     }));
    }
  }
  expect_product({"Gemm", {a, stored_b[1]}, {{"transB", int64_t{1}}}}, product);
  expect_product({"Gemm", {a, b, floats({}, {NAN})}, {{"beta", 0.f}}}, product);
}

TEST(Gemm, IsExactForOtherTypes) {
  constexpr int64_t kLarge = (int64_t{1} << 55) + 1;
  EXPECT_EQ(
      values_of<int64_t>(run({"Gemm",
                              {int64s({1, 2}, {kLarge, -1}), int64s({2, 2}, {1, 2, 3, 4}), int64s({}, {5})},
                              {{"alpha", -2.f}, {"beta", 3.f}, {"transB", int64_t{1}}}})),
      (std::vector<int64_t>{-2 * (kLarge - 2) + 15, -2 * (3 * kLarge - 4) + 15}));
  const Tensor ints = must(Tensor::of<int32_t>({2, 1, 1}, {-3, 65537}));
  EXPECT_EQ(values_of<int32_t>(run({"MatMul", {ints, ints}})), (std::vector<int32_t>{9, 131073}));
  const Tensor doubles = must(Tensor::of<double>({2}, {1, 0x1p-20}));
  EXPECT_EQ(run({"MatMul", {doubles, doubles}}).as_double(0), 1 + 0x1p-40);
}

TEST(Gemm, RulesRefuseOperandsThatDoNotFit) {
  const auto x = [](Shape shape) { return random_floats(std::move(shape), 1); };
  const Tensor one = int64s({1, 1}, {1});
  EXPECT_TRUE(is_refused({"MatMul", {x({2, 3}), x({4, 2})}}, "3 columns meet 4 rows"));
  EXPECT_TRUE(is_refused({"MatMul", {x({}), x({2})}}, "each needs an axis"));
  EXPECT_TRUE(is_refused({"MatMul", {x({2, 1, 1}), x({3, 1, 1})}}, "do not broadcast"));
  EXPECT_TRUE(is_refused({"Gemm", {x({2, 2}), x({2})}}, "and B two"));
  EXPECT_TRUE(
      is_refused({"Gemm", {x({2, 3}), x({3, 2})}, {{"transA", int64_t{1}}}}, "2 columns meet 3 rows"));
  EXPECT_TRUE(is_refused({"Gemm", {x({1, 3}), x({3, 2}), x({2, 2})}}, "does not broadcast to [1,2]"));
  EXPECT_TRUE(is_refused({"Gemm", {one, one}, {{"alpha", 0.5f}}}, "whole numbers"));
}

TEST(Panels, ScaleTheirColumnsFromAnyStrides) {
  const Tensor b = random_floats({21 * 53 * 2}, 1);
  const Tensor scale = random_floats({53}, 2);
  const Tensor identity = tabulated({21, 21}, [](const Shape& at) { return at[0] == at[1]; });
  for (const Shape& strides : {Shape{53, 1}, {1, 21}, {2, 42}}) {
    const Tensor expected = tabulated({21, 53}, [&](const Shape& at) {
      return b.as_double(at[0] * strides[0] + at[1] * strides[1]) * scale.as_double(at[1]);
    });
    for_each_instruction_set([&] {
      Tensor packed = random_floats({cpu::packed_size(21, 53)}, 3);
      Tensor c = random_floats({21, 53}, 4);
      cpu::pack_panels(b.values<float>().data(), strides[0], strides[1], 21, 53, scale.values<float>().data(),
                       packed.mutable_values<float>().data());
      cpu::multiply({identity.values<float>().data(), 21}, packed.values<float>().data(),
                    {c.mutable_values<float>().data(), 53}, 21, 21, 53, {});
      EXPECT_TRUE(is_close(c, expected, 0));
    });
  }
}

TEST(Blocking, CoversAProductOnceWithWorkForManyCores) {
  const std::vector<std::array<int64_t, 3>> sizes = {{128, 384, 384}, {16, 384, 1536}, {1, 2048, 1000},
                                                     {3136, 256, 64}, {49, 2048, 512}, {197, 768, 771}};
  for_each_instruction_set([&] {
    EXPECT_EQ(cpu::block_product(8, 64, 64).count(), 1);
    for (const auto& [rows, depth, columns] : sizes) {
      const cpu::Blocking blocking = cpu::block_product(rows, depth, columns);
      // One row reads several panels at once, and 1,000 columns hold only five such groups of AVX-512's.
      const int64_t groups = columns / (cpu::kPanelStreams * cpu::panel_columns());
      EXPECT_GE(blocking.count(), rows == 1 ? std::min<int64_t>(8, groups) : 8);
      std::vector<int> covered(rows * columns);
      for (int64_t index = 0; index < blocking.count(); ++index) {
        const cpu::Blocking::Block block = blocking.block(index);
        ASSERT_TRUE(block.column % cpu::panel_columns() == 0 && block.rows <= blocking.block_rows &&
                    block.columns <= blocking.block_columns);
        for (int64_t i = 0; i < block.rows * block.columns; ++i) {
          ++covered.at((block.row + i / block.columns) * columns + block.column + i % block.columns);
        }
      }
      EXPECT_EQ(std::ranges::count(covered, 1), rows * columns);
    }
  });
}

// `q`, `k` and `v` are as the form sees them after its transposes.
void expect_attention(const AttentionForm& form, const Tensor& q, const Tensor& k, const Tensor& v,
                      const std::optional<Tensor>& mask) {
  const Tensor products = naive_product(q, k);
  // In float32, as the operators would, since a huge mask swallows the score.
  const Tensor scores = tabulated(products.shape(), [&](const Shape& at) {
    return form.scale * element_at(products, at) + (mask ? element_at(*mask, at) : 0);
  });
  const Tensor weights = naive_softmax(scores, scores.type().rank() - 1, false);
  const Tensor expected = naive_transpose(naive_product(weights, v), form.output);
  const auto stored = [](const Tensor& x, const Shape& permutation) {
    Shape inverse(permutation.size());
    for (int64_t axis = 0; axis < std::ssize(inverse); ++axis) inverse[permutation[axis]] = axis;
    return naive_transpose(x, inverse);
  };
  expect_everywhere({.inputs = {stored(q, form.query), stored(k, form.key), stored(v, form.value), mask},
                     .form = form,
                     .output_type = expected.type()},
                    expected);
}

AttentionForm split_heads() { return {{0, 2, 1, 3}, {0, 2, 3, 1}, {0, 2, 1, 3}, {0, 2, 1, 3}, 0.4f}; }

TEST(Attention, ReadsAndWritesThroughEveryPermutation) {
  std::vector<Shape> orders;
  for (Shape order = {0, 1, 2, 3}; orders.size() < 24; std::ranges::next_permutation(order))
    orders.push_back(order);
  for (size_t i = 0; i < orders.size(); ++i) {
    expect_attention({orders[i], orders[(i + 5) % 24], orders[(i + 11) % 24], orders[(i + 17) % 24], 0.7f},
                     random_floats({2, 3, 5, 6}, 1), random_floats({2, 3, 6, 19}, 2),
                     random_floats({2, 3, 19, 7}, 3), {});
  }
}

TEST(Attention, CutsLongHeadsAndTakesOddSizes) {
  const Shape plain = {0, 1};
  for (const Shape& size :
       {Shape{301, 8, 70, 17}, {1, 32, 530, 32}, {3, 1, 1, 1}, {3, 0, 4, 2}, {3, 2, 0, 2}}) {
    expect_attention({plain, plain, plain, plain, 1}, random_floats({size[0], size[1]}, 1),
                     random_floats({size[1], size[2]}, 2), random_floats({size[2], size[3]}, 3),
                     random_floats({size[0], size[2]}, 4));
  }
}

TEST(Attention, MasksAsTheOperatorsWould) {
  const Tensor q = random_floats({2, 3, 5, 8}, 1);
  const Tensor k = random_floats({2, 3, 8, 21}, 2);
  const Tensor v = random_floats({2, 3, 21, 8}, 3);
  for (const float hidden : {-INFINITY, -FLT_MAX}) {
    for (const Shape& shape : {Shape{2, 1, 1, 21}, {5, 21}, {2, 3, 5, 21}, {3, 5, 1}, {}}) {
      // The first row of each mask hides every key.
      int64_t index = 0;
      const int64_t row = shape.empty() ? 1 : shape.back();
      const Tensor mask = tabulated(
          shape, [&](const Shape&) { return ++index <= row || index % 4 == 0 ? hidden : index % 3; });
      expect_attention(split_heads(), q, k, v, mask);
    }
  }
}

TEST(Attention, PassesNanAndInfinityFromEachInput) {
  const std::array<Shape, 4> shapes = {{{1, 2, 5, 8}, {1, 2, 8, 21}, {1, 2, 21, 8}, {5, 21}}};
  for (const float poison : {NAN, INFINITY}) {
    for (size_t poisoned = 0; poisoned < shapes.size(); ++poisoned) {
      const auto input = [&](size_t index) {
        const Tensor x = random_floats(shapes[index], index);
        return index == poisoned ? with_element(x, 20, poison) : x;
      };
      expect_attention(split_heads(), input(0), input(1), input(2), input(3));
    }
  }
}

}  // namespace
}  // namespace cuelight::test
