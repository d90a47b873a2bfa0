#include "cuelight/dump/diff.h"

#include <climits>
#include <cmath>

#include "cuelight/dump/files/tensor_listing.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/strings.h"
#include "cuelight/runtime/tensor/tensor_file.h"

namespace cuelight {
namespace {

// Doubles lose the low bits of large integers, which are also where two of them may differ.
double integer_distance(const Tensor& first, const Tensor& second, int64_t index, double rounded) {
  const auto distance = [&]<class Integer>(Integer) {
    const auto [low, high] = std::minmax(first.values<Integer>()[index], second.values<Integer>()[index]);
    return static_cast<double>(static_cast<uint64_t>(high) - static_cast<uint64_t>(low));
  };
  if (first.dtype() == DType::kInt64) return distance(int64_t{});
  return first.dtype() == DType::kUint64 ? distance(uint64_t{}) : rounded;
}

// The shapes are the same. Errors and the cosine are of the elements that are finite in both.
void compare_elements(const Tensor& first, const Tensor& second, TensorDifference& difference) {
  const double first_magnitude = measure_tensor(first).magnitude();
  const double second_magnitude = measure_tensor(second).magnitude();
  difference.largest_value = std::max(first_magnitude, second_magnitude);
  const double first_scale = scale_for(first_magnitude);
  const double second_scale = scale_for(second_magnitude);
  const bool are_floats = is_floating(first.dtype());
  const double common_scale = scale_for(difference.largest_value);
  double error_squares = 0;
  double product = 0;
  double first_squares = 0;
  double second_squares = 0;
  DoubleBlocks first_blocks(first);
  DoubleBlocks second_blocks(second);
  int64_t index = 0;
  for (auto block = first_blocks.next(); !block.empty(); block = first_blocks.next()) {
    const std::span<const double> other = second_blocks.next();
    for (size_t at = 0; at < block.size(); ++at, ++index) {
      const double a = block[at];
      const double b = other[at];
      if (!std::isfinite(a) || !std::isfinite(b)) {
        if (a != b && !(std::isnan(a) && std::isnan(b)) && difference.mismatch.empty())
          difference.mismatch =
              fmt::format("element {} is {:g} in the first and {:g} in the second", index, a, b);
        continue;
      }
      const double error =
          are_floats ? std::abs(a - b) : integer_distance(first, second, index, std::abs(a - b));
      if (error > difference.largest_error) {
        difference.largest_error = error;
        difference.index = index;
      }
      const double scaled_error = a * common_scale - b * common_scale;
      error_squares += scaled_error * scaled_error;
      product += (a * first_scale) * (b * second_scale);
      first_squares += (a * first_scale) * (a * first_scale);
      second_squares += (b * second_scale) * (b * second_scale);
    }
  }
  const double norm = std::max(std::sqrt(first_squares) * (common_scale / first_scale),
                               std::sqrt(second_squares) * (common_scale / second_scale));
  if (norm > 0) difference.distance = std::sqrt(error_squares) / norm;
  if (first_squares == 0 || second_squares == 0) {
    difference.cosine = first_squares == second_squares ? 1 : 0;
  } else {
    difference.cosine = std::clamp(product / std::sqrt(first_squares * second_squares), -1.0, 1.0);
  }
}

void compare_texts(const Tensor& first, const Tensor& second, TensorDifference& difference) {
  difference.cosine = 1;
  for (int64_t index = 0, count = first.size(); index < count; ++index) {
    if (string_at(first, index) == string_at(second, index)) continue;
    difference.mismatch =
        fmt::format("element {} is '{}' in the first and '{}' in the second", index,
                    printable(string_at(first, index)), printable(string_at(second, index)));
    difference.index = index;
    difference.cosine = 0;
    return;
  }
}

Result<TensorDifference> compare_listed(const ListedTensor& first, const ListedTensor& second,
                                        double tolerance) {
  CUELIGHT_ASSIGN(const NamedTensor first_read, read_tensor(first.file));
  CUELIGHT_ASSIGN(const NamedTensor second_read, read_tensor(second.file));
  return diff_tensors(first_read.tensor, second_read.tensor, tolerance);
}

bool has_several_runs(const TensorListing& listing) {
  return !listing.tensors.empty() && listing.tensors.front().run != listing.tensors.back().run;
}

void keep_first_run(TensorListing& listing) {
  while (has_several_runs(listing)) listing.tensors.pop_back();
}

std::vector<std::string> unmatched_names(const TensorListing& listing, const std::vector<bool>& is_matched) {
  std::vector<std::string> names;
  for (size_t index = 0; index < is_matched.size(); ++index) {
    if (is_matched[index]) continue;
    const ListedTensor& tensor = listing.tensors[index];
    names.push_back(has_several_runs(listing) ? fmt::format("{} (run {})", tensor.name, tensor.run)
                                              : tensor.name);
  }
  return names;
}

std::string sample_of_folder(const std::filesystem::path& folder, const TensorListing& listing) {
  const std::string name = printable(folder.native(), PATH_MAX);
  if (listing.tensors.empty()) return fmt::format("'{}' holds no dump and no .npy file", name);
  const ListedTensor& tensor = listing.tensors.front();
  return fmt::format("'{}' begins with '{}'{}", name, printable(tensor.name),
                     listing.is_dump ? fmt::format(" of run {}", tensor.run) : "");
}

}  // namespace

TensorDifference diff_tensors(const Tensor& first, const Tensor& second, double tolerance) {
  const bool are_floats = is_floating(first.dtype()) && is_floating(second.dtype());
  TensorDifference difference;
  if (first.type() == second.type() && first.dtype() == DType::kString) {
    compare_texts(first, second, difference);
  } else if (first.shape() == second.shape() && (are_floats || first.dtype() == second.dtype())) {
    compare_elements(first, second, difference);
  } else {
    difference.mismatch = fmt::format("it is {} in the first and {} in the second", to_string(first.type()),
                                      to_string(second.type()));
    difference.cosine = 0;
  }
  const double allowed = are_floats ? tolerance * difference.largest_value : 0;
  difference.differs = !difference.mismatch.empty() || difference.largest_error > allowed;
  if (!difference.mismatch.empty()) difference.distance = 1;
  return difference;
}

Result<FolderDifference> diff_folders(const std::filesystem::path& first, const std::filesystem::path& second,
                                      double tolerance) {
  if (!std::isfinite(tolerance) || tolerance < 0)
    return invalid("the tolerance is {}, but must be a finite number, 0 or more", tolerance);
  std::array<TensorListing, 2> listings;
  CUELIGHT_ASSIGN(listings[0], list_tensors(first));
  CUELIGHT_ASSIGN(listings[1], list_tensors(second));
  if (listings[0].is_dump != listings[1].is_dump) keep_first_run(listings[listings[0].is_dump ? 0 : 1]);

  // A dump knows the true names and the model's order.
  const size_t lead = !listings[0].is_dump && listings[1].is_dump ? 1 : 0;
  const TensorListing& leader = listings[lead];
  const TensorListing& follower = listings[1 - lead];
  const std::vector<std::optional<size_t>> partners = match_tensors(leader, follower);
  std::array is_matched{std::vector<bool>(listings[0].tensors.size()),
                        std::vector<bool>(listings[1].tensors.size())};
  FolderDifference result;
  for (size_t index = 0; index < partners.size(); ++index) {
    const std::optional<size_t> partner = partners[index];
    if (!partner) continue;
    is_matched[lead][index] = true;
    is_matched[1 - lead][*partner] = true;
    const ListedTensor& ours = leader.tensors[index];
    const ListedTensor& theirs = follower.tensors[*partner];
    CUELIGHT_ASSIGN(TensorDifference difference, lead == 0 ? compare_listed(ours, theirs, tolerance)
                                                           : compare_listed(theirs, ours, tolerance));
    const ListedTensor& made = ours.node.empty() ? theirs : ours;
    difference.tensor = ours.name;
    difference.node = made.node;
    difference.op = made.op;
    difference.run = ours.run;
    result.tensors.push_back(std::move(difference));
  }
  if (result.tensors.empty()) {
    return invalid("the folders have no tensor in common: {}, and {}", sample_of_folder(first, listings[0]),
                   sample_of_folder(second, listings[1]));
  }
  result.only_in_first = unmatched_names(listings[0], is_matched[0]);
  result.only_in_second = unmatched_names(listings[1], is_matched[1]);
  return result;
}

}  // namespace cuelight
