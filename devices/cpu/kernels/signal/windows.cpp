#include <cmath>
#include <cstring>
#include <numbers>

#include "cuelight/devices/cpu/kernels/elementwise/convert.h"
#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {
namespace {

// Writes doubles to the first output, whose type an attribute chooses.
auto weight_writer(const Binding& binding) {
  const DType dtype = binding.output(0).dtype;
  return [narrow = narrower<double>(dtype), width = size_of(dtype)](const Slice& slice, int64_t at,
                                                                    double weight) {
    narrow(&weight, slice.out<std::byte>(0) + at * width, 1);
  };
}

// constant - first * cos(angle) + second * cos(2 angle)
Kernel cosine_window(const Binding& binding, double constant, double first, double second) {
  const int64_t size = binding.output(0).size();
  const auto period = static_cast<double>(binding.attributes().integer("periodic", 1) != 0 ? size : size - 1);
  const auto write = weight_writer(binding);
  return over_indices(size, kElementsPerSlice, [=](const Slice& slice, int64_t at) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(at) / period;
    write(slice, at, constant - first * std::cos(angle) + second * std::cos(2 * angle));
  });
}

Result<Kernel> make_hann(const Binding& binding) { return cosine_window(binding, 0.5, 0.5, 0); }
Result<Kernel> make_hamming(const Binding& binding) {
  return cosine_window(binding, 25.0 / 46, 21.0 / 46, 0);
}
Result<Kernel> make_blackman(const Binding& binding) { return cosine_window(binding, 0.42, 0.5, 0.08); }

double mel_of(double hertz) { return 2595 * std::log10(1 + hertz / 700); }
double hertz_of(double mel) { return 700 * (std::pow(10, mel / 2595) - 1); }

double triangle(double at, double left, double peak, double right) {
  if (at == peak) return 1;
  if (at <= left || at >= right) return 0;
  return at < peak ? (at - left) / (peak - left) : (right - at) / (right - peak);
}

// Each band is a column: a triangle whose corners are rounded down to bins of the spectrum.
Result<Kernel> make_mel_weights(const Binding& binding) {
  const int64_t bins = binding.output(0).shape[0];
  const int64_t bands = binding.output(0).shape[1];
  const double dft_length = binding.constant(1)->as_double(0);
  const std::array read = {NumberReader(binding.input(2).dtype), NumberReader(binding.input(3).dtype),
                           NumberReader(binding.input(4).dtype)};
  const auto write = weight_writer(binding);
  const size_t width = size_of(binding.output(0).dtype);
  return over_range(bands, kElementsPerSlice / bins, [=](const Slice& slice, int64_t begin, int64_t end) {
    const double rate = read[0](slice.in<std::byte>(2));
    const double lower = read[1](slice.in<std::byte>(3));
    const double upper = read[2](slice.in<std::byte>(4));
    const auto bin_of = [&](double hertz) { return std::floor((dft_length + 1) * hertz / rate); };
    if (!(rate > 0 && lower >= 0 && lower <= upper && bin_of(upper) <= static_cast<double>(bins))) {
      return slice.fail(
          fmt::format("{} to {} Hz is no part of the spectrum at a sample rate of {}", lower, upper, rate));
    }
    const double step = (mel_of(upper) - mel_of(lower)) / static_cast<double>(bands + 2);
    const auto corner = [&](int64_t index) {
      return bin_of(hertz_of(mel_of(lower) + step * static_cast<double>(index)));
    };
    // Most weights are zeros.
    for_each_index(bins, [&](int64_t bin) {
      std::memset(slice.out<std::byte>(0) + (bin * bands + begin) * width, 0, (end - begin) * width);
    });
    const auto bin_at = [&](double place) {
      return place < static_cast<double>(bins) ? static_cast<int64_t>(std::max(place, 0.0)) : bins;
    };
    double peak = corner(begin);
    double right = corner(begin + 1);
    for (int64_t band = begin; band < end; ++band) {
      const double left = std::exchange(peak, std::exchange(right, corner(band + 2)));
      const int64_t first = std::isnan(left) ? 0 : bin_at(left);
      for_each_index(bin_at(right + 1) - first, [&](int64_t at) {
        write(slice, (first + at) * bands + band,
              triangle(static_cast<double>(first + at), left, peak, right));
      });
    }
  });
}

}  // namespace

void add_windows_kernels(Kernels& kernels) {
  kernels["HannWindow"] = make_hann;
  kernels["HammingWindow"] = make_hamming;
  kernels["BlackmanWindow"] = make_blackman;
  kernels["MelWeightMatrix"] = make_mel_weights;
}

}  // namespace cuelight::cpu
