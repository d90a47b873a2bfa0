#include "cuelight/devices/cpu/kernels/reduction/direct_folds.h"

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/reduction/direct_folds.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kChains = 4;  // Independent ones, to hide the latency of each.

template <class T>
using TotalOf = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;

template <Join kJoin, class T>
HWY_INLINE T join(T a, T b) {
  if constexpr (kJoin == Join::kSum) return wrapping_add(a, b);
  return kJoin == Join::kMax ? larger(a, b) : smaller(a, b);
}

template <class T>
HWY_INLINE double sum_of_reals(const T* x, int64_t count) {
  constexpr hn::ScalableTag<double> kTag;
  constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(kTag));
  const auto load = [&](int64_t at) HWY_ATTR {
    const auto values = hn::LoadU(hn::Rebind<T, hn::ScalableTag<double>>(), x + at);
    if constexpr (std::is_same_v<T, float>) {
      return hn::PromoteTo(kTag, values);
    } else {
      return values;
    }
  };
  double total = -0.0;  // Unlike 0, this changes nothing.
  int64_t at = 0;
  if (count >= kCount) {
    hn::Vec<hn::ScalableTag<double>> sums[kChains];
    for (auto& sum : sums) sum = hn::Set(kTag, total);
    for (; at + kChains * kCount <= count; at += kChains * kCount) {
      for (int64_t n = 0; n < kChains; ++n) sums[n] = hn::Add(sums[n], load(at + n * kCount));
    }
    for (; at + kCount <= count; at += kCount) sums[0] = hn::Add(sums[0], load(at));
    total = hn::GetLane(hn::SumOfLanes(kTag, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]))));
  }
  for (; at < count; ++at) total += x[at];
  return total;
}

// Of at least one vector.
template <Join kJoin, class T>
HWY_INLINE T extreme_of_reals(const T* x, int64_t count) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(kTag));
  // The last vector may overlap the one before it.
  auto best = hn::LoadU(kTag, x + count - kCount);
  auto has_nan = hn::IsNaN(best);
  for (int64_t at = 0; at + kCount < count; at += kCount) {
    const auto values = hn::LoadU(kTag, x + at);
    best = kJoin == Join::kMax ? hn::Max(best, values) : hn::Min(best, values);
    has_nan = hn::Or(has_nan, hn::IsNaN(values));
  }
  if (!hn::AllFalse(kTag, has_nan)) return std::numeric_limits<T>::quiet_NaN();
  return hn::GetLane(kJoin == Join::kMax ? hn::MaxOfLanes(kTag, best) : hn::MinOfLanes(kTag, best));
}

template <Join kJoin, class T>
HWY_INLINE TotalOf<T> fold_row(const T* x, int64_t count) {
  if constexpr (kJoin == Join::kSum) {
    return sum_of_reals(x, count);
  } else if constexpr (std::is_integral_v<T>) {
    constexpr int64_t kShortest = 16 / sizeof(T);
    T total = x[0];
    // The compiler's loop would leave a long tail of single elements. The last run overlaps the one before
    // it.
    if (sizeof(T) < 8 && count >= kShortest && count < 16 * kShortest) {
      std::array<T, kShortest> best;
      std::copy_n(x + count - kShortest, kShortest, best.begin());
      for (int64_t at = 0; at + kShortest < count; at += kShortest) {
#pragma GCC unroll 1
        for (int64_t lane = 0; lane < kShortest; ++lane) best[lane] = join<kJoin>(best[lane], x[at + lane]);
      }
#pragma GCC unroll 1
      for (const T lane : best) total = join<kJoin>(total, lane);
      return total;
    }
    for (int64_t at = 0; at < count; ++at) total = join<kJoin>(total, x[at]);
    return total;
  } else {
    if (count >= static_cast<int64_t>(hn::MaxLanes(hn::ScalableTag<T>())))
      return extreme_of_reals<kJoin>(x, count);
    // A NaN is looked for apart, as a branch on the order would often be mispredicted.
    T total = x[0];
    bool has_nan = false;
    for (int64_t at = 0; at < count; ++at) {
      total = kJoin == Join::kMax ? std::max(total, x[at]) : std::min(total, x[at]);
      has_nan |= is_nan(x[at]);
    }
    return has_nan ? std::numeric_limits<T>::quiet_NaN() : total;
  }
}

template <Join kJoin, class T>
void fold_each_row(const FoldedBlock& shared, void* untyped) {
  const FoldedBlock block = shared;
  auto* totals = static_cast<TotalOf<T>*>(untyped);
  for (int64_t row = 0; row < block.rows; ++row) {
    const auto total =
        fold_row<kJoin>(reinterpret_cast<const T*>(block.data + row * block.stride), block.columns);
    totals[row] = block.starts ? total : join<kJoin>(totals[row], total);
  }
}

template <Join kJoin, class T>
void fold_each_column(const FoldedBlock& shared, void* untyped) {
  using Total = TotalOf<T>;
  constexpr int64_t kFewColumns = 8;
  const FoldedBlock block = shared;
  Total* __restrict totals = static_cast<Total*>(untyped);
  const auto row_at = [&](int64_t row)
                          HWY_ATTR { return reinterpret_cast<const T*>(block.data + row * block.stride); };
  const int64_t first = block.starts ? 1 : 0;
  if (block.starts) std::copy_n(row_at(0), block.columns, totals);
  if (block.columns < kFewColumns) {
    for (int64_t column = 0; column < block.columns; ++column) {
      Total total = totals[column];
      for (int64_t row = first; row < block.rows; ++row)
        total = join<kJoin, Total>(total, row_at(row)[column]);
      totals[column] = total;
    }
    return;
  }
  int64_t row = first;
  using Joined = std::conditional_t<kJoin == Join::kSum, Total, T>;  // An extreme is one of the elements.
  for (; row + kChains <= block.rows; row += kChains) {
    for (int64_t column = 0; column < block.columns; ++column) {
      auto total = static_cast<Joined>(totals[column]);
      for (int64_t next = 0; next < kChains; ++next)
        total = join<kJoin, Joined>(total, row_at(row + next)[column]);
      totals[column] = total;  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
    }
  }
  for (; row < block.rows; ++row) {
    const T* __restrict x = row_at(row);
    for (int64_t column = 0; column < block.columns; ++column)
      totals[column] = join<kJoin, Total>(totals[column], x[column]);
  }
}

template <Join kJoin, class T>
constexpr DirectFolds kFolds = {fold_each_row<kJoin, T>, fold_each_column<kJoin, T>};

template <Join kJoin>
std::optional<DirectFolds> folds_by(DType dtype) {
  if (dtype == DType::kFloat32) return kFolds<kJoin, float>;
  if (dtype == DType::kFloat64) return kFolds<kJoin, double>;
  if constexpr (kJoin != Join::kSum) {
    if (dtype == DType::kInt64) return kFolds<kJoin, int64_t>;
    if (dtype == DType::kInt32) return kFolds<kJoin, int32_t>;
    if (dtype == DType::kInt8) return kFolds<kJoin, int8_t>;
    if (dtype == DType::kUint8) return kFolds<kJoin, uint8_t>;
  }
  return std::nullopt;
}

std::optional<DirectFolds> find_folds(Join join, DType dtype) {
  if (join == Join::kSum) return folds_by<Join::kSum>(dtype);
  return join == Join::kMax ? folds_by<Join::kMax>(dtype) : folds_by<Join::kMin>(dtype);
}

template <bool kLargest, bool kLast, class Wide>
void offer_each(const Wide* __restrict x, Wide* __restrict best, int64_t* __restrict positions, int64_t count,
                int64_t position) {
  for (int64_t at = 0; at < count; ++at) {
    const int64_t mask = -int64_t{replaces_best<kLargest, kLast>(x[at], best[at])};
    best[at] = std::bit_cast<Wide>((std::bit_cast<int64_t>(x[at]) & mask) |
                                   (std::bit_cast<int64_t>(best[at]) & ~mask));
    positions[at] = (position & mask) | (positions[at] & ~mask);
  }
}

// Finds the best value first, since a branch for each element that is better than the last costs more.
template <bool kLargest, bool kLast>
int64_t place_of_best(const double* x, int64_t count, const double* rival) {
  constexpr hn::ScalableTag<double> kTag;
  constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(kTag));
  constexpr Join kJoin = kLargest ? Join::kMax : Join::kMin;
  const double best = fold_row<kJoin>(x, count);
  if (rival && !replaces_best<kLargest, kLast>(best, *rival)) return -1;
  for (int64_t at = 0; !kLast && count >= kCount; at = std::min(at + kCount, count - kCount)) {
    const auto values = hn::LoadU(kTag, x + at);
    const int64_t lane =
        hn::FindFirstTrue(kTag, hn::Or(hn::Eq(values, hn::Set(kTag, best)), hn::IsNaN(values)));
    if (lane >= 0) return at + lane;
  }
  int64_t at = kLast ? count - 1 : 0;
  while (x[at] != best && !is_nan(x[at])) at += kLast ? -1 : 1;
  return at;
}

int64_t search_set(bool largest, bool last, const double* x, int64_t count, const double* rival) {
  constexpr std::array kSearches = {place_of_best<false, false>, place_of_best<false, true>,
                                    place_of_best<true, false>, place_of_best<true, true>};
  return kSearches[(largest ? 2 : 0) + (last ? 1 : 0)](x, count, rival);
}

template <class Wide>
constexpr std::array kOffers = {offer_each<false, false, Wide>, offer_each<false, true, Wide>,
                                offer_each<true, false, Wide>, offer_each<true, true, Wide>};

// For each wide type, and each setting.
using Offers = std::tuple<decltype(kOffers<double>), decltype(kOffers<int64_t>), decltype(kOffers<uint64_t>)>;
const Offers* find_offers() {
  static constexpr Offers kAll = {kOffers<double>, kOffers<int64_t>, kOffers<uint64_t>};
  return &kAll;
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(find_folds);
HWY_EXPORT(find_offers);
HWY_EXPORT(search_set);

int64_t search_along(bool largest, bool last, const double* x, int64_t count, const double* rival) {
  return HWY_DYNAMIC_DISPATCH(search_set)(largest, last, x, count, rival);
}

template <class Wide>
void search_across(bool largest, bool last, const Wide* x, Wide* best, int64_t* positions, int64_t count,
                   int64_t position) {
  using Offer = void (*)(const Wide*, Wide*, int64_t*, int64_t, int64_t);
  const auto& offers = std::get<const std::array<Offer, 4>>(*HWY_DYNAMIC_DISPATCH(find_offers)());
  offers[(largest ? 2 : 0) + (last ? 1 : 0)](x, best, positions, count, position);
}

template void search_across(bool, bool, const double*, double*, int64_t*, int64_t, int64_t);
template void search_across(bool, bool, const int64_t*, int64_t*, int64_t*, int64_t, int64_t);
template void search_across(bool, bool, const uint64_t*, uint64_t*, int64_t*, int64_t, int64_t);

std::optional<DirectFolds> direct_folds(Join join, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_folds)(join, dtype);
}

}  // namespace cuelight::cpu
#endif
