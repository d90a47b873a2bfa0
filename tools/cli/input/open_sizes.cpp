#include "input/open_sizes.h"

#include <cctype>

namespace cuelight::cli {
namespace {

constexpr size_t kRankOfImages = 4;
constexpr int64_t kMostImageChannels = 4;
constexpr int64_t kVolumeDivisor = 4;  // A volume with an image's side would take gigabytes.

bool is_past(const Port& input, const Dim& dim) {
  if (dim.symbol.empty()) return has_word(input.name, {"past", "cache"});
  return has_word(dim.symbol, {"past"}) && !has_word(dim.symbol, {"+", "total"});
}

bool is_image(const Port& input) {
  const bool has_pixels = is_floating(*input.dtype) || input.dtype == DType::kUint8;
  return has_pixels && input.dims->size() >= kRankOfImages &&
         !has_word(input.name, {"past", "cache", "mask"});
}

bool is_channel_axis(std::span<const Dim> dims, size_t axis) {
  const auto is_named = [](const Dim& dim) {
    return has_word(dim.symbol, {"channel"}) || dim.symbol == "C" || dim.symbol == "c";
  };
  if (std::ranges::any_of(dims, is_named)) return is_named(dims[axis]);
  return axis == 1 && !(dims.back().is_fixed() && dims.back().min <= kMostImageChannels);
}

}  // namespace

bool has_word(std::string_view text, std::initializer_list<std::string_view> words) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return std::ranges::any_of(words,
                             [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

int64_t size_for_axis(const OpenSizes& sizes, const Port& input, size_t axis) {
  const std::vector<Dim>& dims = *input.dims;
  const Dim& dim = dims[axis];
  if (has_word(dim.symbol, {"batch"})) return 1;
  if (axis > 0 && is_past(input, dim)) return sizes.past;
  if (has_word(dim.symbol, {"height"})) return sizes.height;
  if (has_word(dim.symbol, {"width"})) return sizes.width;
  if (has_word(dim.symbol, {"head_size", "head_dim", "cache_dim"})) return sizes.head;
  const bool is_sound =
      is_floating(*input.dtype) && dims.size() <= 3 && axis + 1 == dims.size() &&
      (has_word(dim.symbol, {"sample"}) ||
       (dims.size() <= 2 && has_word(input.name, {"audio", "wav", "speech", "input_values"})));
  if (is_sound) return sizes.samples;
  if (has_word(dim.symbol, {"seq", "time", "frame", "token", "len"})) return sizes.length;
  if (dims.size() == 1) return has_word(input.name, {"len"}) ? 1 : sizes.list;  // One length a row.
  if (axis == 0) return 1;
  if (!is_image(input)) return sizes.length;
  if (is_channel_axis(dims, axis)) return sizes.channels;
  if (dims.size() > kRankOfImages) return std::max<int64_t>(sizes.width / kVolumeDivisor, 1);
  return axis == (is_channel_axis(dims, 1) ? 2 : 1) ? sizes.height : sizes.width;
}

}  // namespace cuelight::cli
