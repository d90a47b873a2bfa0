#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/ml/tree_scores.h"

namespace cuelight::cpu {
namespace {

// A slice takes all its rows through one group of trees before the next, so that those stay in the cache.
// Each score is summed in the order of the trees, whatever the slices.
template <class Real>
class TreeKernel {
 public:
  using Table = TreeTable<Real>;
  using Key = TreeKey<Real>;
  using Values = std::array<Key, kTreeLanes>;

  TreeKernel(const Binding& binding, const TreeEnsemble& ensemble, std::shared_ptr<const Table> table)
      : ensemble_(ensemble),
        table_(std::move(table)),
        input_(binding.input(0).dtype),
        scores_output_(ensemble.kind == TreeEnsemble::Kind::kClassifier ? 1 : 0),
        has_labels_(scores_output_ == 1 && binding.has_output(0)),
        has_scores_(binding.has_output(scores_output_)),
        keys_per_row_(static_cast<int64_t>(table_->columns.size()) + 1),
        scores_per_row_(round_up(ensemble.targets, kTreeTargetsPerVector)) {}

  int64_t bytes_per_row() const {
    return (keys_per_row_ + scores_per_row_) * static_cast<int64_t>(sizeof(Real));
  }

  int64_t rows_per_slice() const {
    constexpr int64_t kMostRows = 512;         // They share the cost of reading a large forest from memory.
    constexpr int64_t kMostBytes = 256 << 10;  // Their keys and scores stay in the second-level cache.
    constexpr int64_t kWantedSlices = 16;
    constexpr int64_t kLeastGroupWalks = 512;  // Some 10 µs, below which sharing a step does not pay.
    const int64_t least = ceil_div(kLeastGroupWalks, static_cast<int64_t>(table_->groups.size()) + 1);
    const int64_t wanted = std::max(ceil_div(ensemble_.rows, kWantedSlices), least);
    return std::max<int64_t>(std::min({wanted, kMostRows, kMostBytes / bytes_per_row(), ensemble_.rows}), 1);
  }

  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    const int64_t rows = end - begin;
    auto* scores = reinterpret_cast<Real*>(slice.scratch);
    auto* keys = reinterpret_cast<Key*>(scores + rows * scores_per_row_);
    if (input_ == DType::kFloat32) make_keys<float>(slice, begin, rows, keys);
    if (input_ == DType::kFloat64) make_keys<double>(slice, begin, rows, keys);
    if (input_ == DType::kInt64) make_keys<int64_t>(slice, begin, rows, keys);
    if (input_ == DType::kInt32) make_keys<int32_t>(slice, begin, rows, keys);
    std::fill_n(scores, rows * scores_per_row_, kUnscored<Real>);
    score(keys, rows, scores);
    for (int64_t row = 0; row < rows; ++row)
      finish(slice, begin + row, {scores + row * scores_per_row_, static_cast<size_t>(ensemble_.targets)});
  }

 private:
  template <class Input>
  void make_keys(const Slice& slice, int64_t begin, int64_t rows, Key* keys) const {
    const std::span columns = table_->columns;
    for (int64_t row = begin; row < begin + rows; ++row) {
      const Input* features = slice.in<Input>(0) + row * ensemble_.features;
      *keys++ = 0;
      for (const auto& column : columns) {
        const auto value = static_cast<Real>(features[column.feature]);
        *keys++ = std::isnan(value) ? column.nan_key : tree_key(value);
      }
    }
  }

  // Calls add(group, the values of its leaves, the row's scores).
  template <class Add>
  [[gnu::noinline]] void walk(const Key* keys, int64_t rows, Real* scores, int64_t work_per_add,
                              Add add) const {
    const auto* nodes = table_->nodes.data();
    int64_t work = 0;
    for (const auto& group : table_->groups) {
      const Key* row_keys = keys;
      for (int64_t row = 0; row < rows; ++row, row_keys += keys_per_row_) {
        add(group, find_leaves<Real>(nodes, group, row_keys), scores + row * scores_per_row_);
        work += group.depth + work_per_add;
        if (work >= kWorkPerStopCheck) [[unlikely]]
          stop_point(std::exchange(work, 0));
      }
    }
  }

  void score(const Key* keys, int64_t rows, Real* all_scores) const {
    using Group = typename Table::Group;
    if (table_->leaves == Table::Leaves::kOneWeight) {
      return walk(keys, rows, all_scores, 1, [](const Group& group, const Values& values, Real* scores) {
        Real sum = scores[group.target];
        for (const Key value : values) sum += std::bit_cast<Real>(value);
        scores[group.target] = sum;
      });
    }
    if (table_->leaves == Table::Leaves::kRows) {
      return walk(keys, rows, all_scores, scores_per_row_,
                  [weights = table_->rows.data(), length = scores_per_row_](
                      const Group&, const Values& values, Real* scores) {
                    for (int64_t first = 0; first < length; first += kTreeTargetsPerVector) {
                      std::array<Real, kTreeTargetsPerVector> sums;
                      std::copy_n(scores + first, sums.size(), sums.begin());
                      for (const Key start : values) {
                        for (size_t n = 0; n < sums.size(); ++n) sums[n] += weights[start + first + n];
                      }
                      std::ranges::copy(sums, scores + first);
                    }
                  });
    }
    walk(keys, rows, all_scores, scores_per_row_,
         [lists = table_->lists.data(), aggregate = ensemble_.aggregate](const Group&, const Values& values,
                                                                         Real* scores) {
           for (const Key start : values) {
             for (const auto* weight = lists + start; weight->target >= 0; ++weight)
               scores[weight->target] = combined(aggregate, scores[weight->target], weight->value);
           }
         });
  }

  static Real combined(TreeAggregate aggregate, Real score, Real weight) {
    if (aggregate != TreeAggregate::kMin && aggregate != TreeAggregate::kMax) return score + weight;
    if (is_unscored(score)) return weight;
    return aggregate == TreeAggregate::kMin ? std::min(score, weight) : std::max(score, weight);
  }

  void finish(const Slice& slice, int64_t row, std::span<Real> scores) const {
    if (ensemble_.kind == TreeEnsemble::Kind::kClassifier) {
      const std::optional<int64_t> label = finish_classes(ensemble_.transform, *table_, scores);
      if (!label) return slice.fail(fmt::format("no tree gives row {} a score for any class", row));
      if (has_labels_) slice.out<int64_t>(0)[row] = *label;
    } else {
      finish_regression(ensemble_, *table_, scores);
    }
    if (!has_scores_) return;
    if (ensemble_.kind == TreeEnsemble::Kind::kVersion5 && input_ == DType::kFloat64) {
      std::ranges::copy(scores, slice.out<double>(0) + row * ensemble_.targets);
    } else {
      std::ranges::copy(scores, slice.out<float>(scores_output_) + row * ensemble_.targets);
    }
  }

  TreeEnsemble ensemble_;
  std::shared_ptr<const Table> table_;
  DType input_;
  size_t scores_output_;
  bool has_labels_, has_scores_;
  int64_t keys_per_row_, scores_per_row_;
};

template <class Real>
Result<Kernel> tree_kernel(const Binding& binding, const TreeEnsemble& ensemble) {
  const auto compile = [&](const std::string& key) -> Result<std::shared_ptr<const void>> {
    CUELIGHT_ASSIGN(TreeTable<Real> table, compile_trees<Real>(binding, ensemble, key));
    return std::make_shared<TreeTable<Real>>(std::move(table));
  };
  CUELIGHT_ASSIGN(const auto shared, binding.share(ensemble.in_doubles ? "trees64" : "trees32", compile));
  const auto table = std::static_pointer_cast<const TreeTable<Real>>(shared);
  if (table->features > ensemble.features)
    return invalid("the trees read feature {}, but the input has {} features", table->features - 1,
                   ensemble.features);
  const TreeKernel<Real> kernel(binding, ensemble, table);
  const int64_t rows = kernel.rows_per_slice();
  return over_range(ensemble.rows, rows, kernel).with_scratch(rows * kernel.bytes_per_row());
}

Result<Kernel> make_tree_ensemble(const Binding& binding) {
  CUELIGHT_ASSIGN(const TreeEnsemble ensemble, tree_ensemble_of(binding));
  return ensemble.in_doubles ? tree_kernel<double>(binding, ensemble) : tree_kernel<float>(binding, ensemble);
}

}  // namespace

void add_tree_ensemble_kernels(Kernels& kernels) {
  kernels["ai.onnx.ml.TreeEnsembleRegressor"] = make_tree_ensemble;
  kernels["ai.onnx.ml.TreeEnsembleClassifier"] = make_tree_ensemble;
  kernels["ai.onnx.ml.TreeEnsemble"] = make_tree_ensemble;
}

}  // namespace cuelight::cpu
