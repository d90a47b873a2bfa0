#include <array>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/indexing/on_host.h"
#include "cuelight/runtime/ops/indexing/order.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

float float_at(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kFloat32) return reinterpret_cast<const float*>(tensor.data())[index];
  return static_cast<float>(tensor.as_double(index));
}

struct DetectionBox {
  std::array<float, 2> low, high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

DetectionBox box_at(const Tensor& boxes, int64_t index, bool is_centered) {
  DetectionBox box;
  for (const int64_t axis : {0, 1}) {
    const float first = float_at(boxes, 4 * index + axis);
    const float second = float_at(boxes, 4 * index + 2 + axis);
    box.low[axis] = is_centered ? first - second / 2 : std::min(first, second);
    box.high[axis] = is_centered ? first + second / 2 : std::max(first, second);
  }
  return box;
}

bool overlap_exceeds(const DetectionBox& a, const DetectionBox& b, float threshold) {
  float shared = 1;
  for (const size_t axis : {0, 1}) {
    const float extent = std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]);
    if (extent <= 0) return false;
    shared *= extent;
  }
  return shared / (a.area() + b.area() - shared) > threshold;
}

struct Suppression {
  bool is_centered = false;
  double most_per_class = 0;
  float overlap_threshold = 0;
  std::optional<float> score_threshold;
};

Result<Suppression> read_suppression(const NodeFacts& node) {
  const TensorType& boxes = node.input(0);
  const TensorType& scores = node.input(1);
  if (!is_floating(boxes.dtype) || !is_floating(scores.dtype) || scores.rank() != 3 ||
      boxes.shape != Shape{scores.shape[0], scores.shape[2], 4}) {
    return invalid(
        "the boxes are {} and the scores {}, but must be real, and [batch,boxes,4] and [batch,classes,boxes]",
        to_string(boxes), to_string(scores));
  }
  CUELIGHT_TRY(expect_one_element(node, {2, 3, 4}));
  CUELIGHT_ASSIGN(const int64_t format, integer_attribute(node, "center_point_box", 0, 0, 1));
  Suppression suppression{.is_centered = format == 1};
  if (node.has_input(2)) suppression.most_per_class = node.constant(2)->as_double(0);
  if (node.has_input(3)) suppression.overlap_threshold = float_at(*node.constant(3), 0);
  if (node.has_input(4)) suppression.score_threshold = float_at(*node.constant(4), 0);
  if (!(suppression.overlap_threshold >= 0 && suppression.overlap_threshold <= 1)) {
    return invalid("iou_threshold is {}, but must be from 0 to 1", suppression.overlap_threshold);
  }
  return suppression;
}

Result<std::vector<Tensor>> suppress_non_maxima(const NodeFacts& node, const StopCheck& stop_check) {
  CUELIGHT_ASSIGN(const Suppression suppression, read_suppression(node));
  WorkMeter meter(stop_check);
  const Tensor& scores = *node.constant(1);
  const int64_t classes = scores.shape()[1];
  const int64_t boxes = scores.shape()[2];
  const int64_t rows = boxes > 0 && suppression.most_per_class > 0 ? scores.size() / boxes : 0;
  std::vector<int64_t> selected;
  // The candidates, and as many again for their sort. Unlike a vector's, its pages are touched only when
  // used.
  CUELIGHT_ASSIGN(Tensor storage,
                  Tensor::allocate({DType::kUint8, {rows > 0 ? 2 * boxes : 0, sizeof(Ranked)}}));
  auto* const ranked = reinterpret_cast<Ranked*>(storage.mutable_data());
  std::vector<DetectionBox> kept;
  MemoryCharge charge;
  for (int64_t row = 0; row < rows; ++row) {
    size_t count = 0;
    CUELIGHT_TRY(meter.in_chunks(boxes, [&](int64_t begin, int64_t end) {
      for (int64_t box = begin; box < end; ++box) {
        const float score = float_at(scores, row * boxes + box);
        if (!suppression.score_threshold || score > *suppression.score_threshold)
          ranked[count++] = {~order_key(score), box};
      }
    }));
    const std::span candidates(ranked, count);
    CUELIGHT_TRY(metered_sort(candidates, std::span(ranked + count, count), std::less<>(), 1, meter));

    kept.clear();
    for (const Ranked& candidate : candidates) {
      if (static_cast<double>(kept.size()) >= suppression.most_per_class) break;
      CUELIGHT_TRY(meter.spend(std::ssize(kept)));
      const DetectionBox box =
          box_at(*node.constant(0), row / classes * boxes + candidate.place, suppression.is_centered);
      const auto hides = [&](const DetectionBox& better) {
        return overlap_exceeds(better, box, suppression.overlap_threshold);
      };
      if (std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      selected.insert(selected.end(), {row / classes, row % classes, candidate.place});
      CUELIGHT_TRY(
          charge.cover(selected.capacity() * sizeof(int64_t) + kept.capacity() * sizeof(DetectionBox)));
    }
  }
  CUELIGHT_ASSIGN(Tensor result, Tensor::of<int64_t>({std::ssize(selected) / 3, 3}, selected));
  return std::vector{std::move(result)};
}

}  // namespace

void add_non_max_suppression_rules(Rules& rules) {
  rules.push_back({.name = "NonMaxSuppression",
                   .since = 10,
                   .inputs = {2, 5},
                   .attributes = {{"center_point_box", kInt}},
                   .on_host = suppress_non_maxima});
}

}  // namespace cuelight
