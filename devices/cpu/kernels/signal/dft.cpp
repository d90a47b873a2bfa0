#include "cuelight/runtime/ops/signal/dft.h"

#include <bit>

#include "cuelight/devices/cpu/kernels/common/axes.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/signal/fourier.h"

namespace cuelight::cpu {
namespace {

// A tensor's elements as numbers of one part, which is real, or of two.
template <class T>
Complex number_at(const T* elements, int64_t parts, int64_t index) {
  return {elements[index * parts], parts == 2 ? elements[index * parts + 1] : 0};
}

template <class T>
void set_number(T* elements, int64_t parts, int64_t index, Complex number) {
  elements[index * parts] = static_cast<T>(number.real());
  if (parts == 2) elements[index * parts + 1] = static_cast<T>(number.imag());
}

// The first and the middle bin of a real signal are real, and PyTorch gives a negative one the phase pi. Its
// export of that phase gives -pi unless the imaginary part is above 0. In ONNX Runtime rounding sees to that,
// where the length is no power of two, and speech models sound otherwise if it is missing.
template <class T>
Complex bin_of_real_signal(const Complex* spectrum, int64_t bin, int64_t length) {
  if (bin != 0 && 2 * bin != length) return spectrum[bin];
  const double real = spectrum[bin].real();
  const bool needs_sign = real < 0 && !std::has_single_bit(static_cast<uint64_t>(length));
  // The product keeps a NaN.
  return {real, std::abs(spectrum[bin].imag()) * 0 + (needs_sign ? std::numeric_limits<T>::min() : 0)};
}

// Calls one(slice, transform, scratch, index) for each of `count` transforms.
template <class One>
Kernel transforms_kernel(int64_t count, int64_t length, One one) {
  const auto transform = std::make_shared<const FourierTransform>(length);
  constexpr int64_t kSamplesPerSlice = kElementsPerSlice / 4;  // Each goes through several passes.
  int64_t grain = kSamplesPerSlice / length;
  // Transforms share their slice's preparing, as long as that leaves several slices.
  constexpr int64_t kFewestSlices = 8, kMostSharing = 16;
  if (transform->needs_preparing()) grain = std::min(ceil_div(count, kFewestSlices), kMostSharing);
  const auto body = [=](const Slice& slice, int64_t begin, int64_t end) {
    auto* scratch = reinterpret_cast<Complex*>(slice.scratch);
    transform->prepare(scratch);
    for_each_index(end - begin, length,
                   [&](int64_t index) { one(slice, *transform, scratch, begin + index); });
  };
  return over_range(count, grain, body).with_scratch(transform->scratch_bytes());
}

AxisLines lines_of_numbers(const Shape& shape, int64_t axis) {
  return {{shape.begin(), shape.end() - 1}, axis};
}

template <class T>
Kernel dft_kernel(const Binding& binding, DftPlan plan) {
  const AxisLines in = lines_of_numbers(binding.input(0).shape, plan.axis);
  const AxisLines out = lines_of_numbers(binding.output(0).shape, plan.axis);
  const int64_t in_parts = binding.input(0).shape.back();
  const int64_t out_parts = binding.output(0).shape.back();
  const bool mirrors = plan.is_inverse && plan.is_onesided;
  const int64_t given = std::min(in.length, mirrors ? plan.length / 2 + 1 : plan.length);
  const double scale = plan.is_inverse ? 1 / static_cast<double>(plan.length) : 1;
  const auto one = [=](const Slice& slice, const FourierTransform& transform, Complex* signal, int64_t line) {
    clear_numbers(signal + given, signal + plan.length);
    for_each_index(given, [&, start = in.start(line)](int64_t at) {
      const Complex number = number_at(slice.in<T>(0), in_parts, start + at * in.step);
      if (mirrors && at > 0) signal[plan.length - at] = std::conj(number);
      signal[at] = number;
    });
    const Complex* spectrum = transform(signal);
    for_each_index(out.length, [&, start = out.start(line)](int64_t at) {
      // The inverse is the forward transform, read backwards.
      const int64_t bin = plan.is_inverse && at > 0 ? plan.length - at : at;
      const Complex number = in_parts == 1 && !plan.is_inverse
                                 ? bin_of_real_signal<T>(spectrum, bin, plan.length)
                                 : spectrum[bin] * scale;
      set_number(slice.out<T>(0), out_parts, start + at * out.step, number);
    });
  };
  return transforms_kernel(out.count, plan.length, one);
}

Result<Kernel> make_dft(const Binding& binding) {
  CUELIGHT_ASSIGN(const DftPlan plan, dft_plan(binding));
  return binding.input(0).dtype == DType::kFloat32 ? dft_kernel<float>(binding, plan)
                                                   : dft_kernel<double>(binding, plan);
}

template <class T>
Kernel stft_kernel(const Binding& binding, StftFrames frames) {
  const Shape& input = binding.input(0).shape;
  const Shape& output = binding.output(0).shape;
  const int64_t samples = input[1];
  const int64_t parts = input.size() == 3 ? input[2] : 1;
  const int64_t per_signal = output[1];
  const int64_t bins = output[2];
  const bool has_window = binding.has_input(2);
  const auto one = [=](const Slice& slice, const FourierTransform& transform, Complex* signal,
                       int64_t frame) {
    const int64_t start = frame / per_signal * samples + frame % per_signal * frames.step;
    for_each_index(frames.length, [&](int64_t at) {
      const double weight = has_window ? slice.in<T>(2)[at] : 1;
      signal[at] = number_at(slice.in<T>(0), parts, start + at) * weight;
    });
    const Complex* spectrum = transform(signal);
    for_each_index(bins, [&](int64_t bin) {
      set_number(slice.out<T>(0), 2, frame * bins + bin,
                 parts == 1 ? bin_of_real_signal<T>(spectrum, bin, frames.length) : spectrum[bin]);
    });
  };
  return transforms_kernel(output[0] * per_signal, frames.length, one);
}

Result<Kernel> make_stft(const Binding& binding) {
  CUELIGHT_ASSIGN(const StftFrames frames, stft_frames(binding));
  return binding.input(0).dtype == DType::kFloat32 ? stft_kernel<float>(binding, frames)
                                                   : stft_kernel<double>(binding, frames);
}

}  // namespace

void add_dft_kernels(Kernels& kernels) {
  kernels["DFT"] = make_dft;
  kernels["STFT"] = make_stft;
}

}  // namespace cuelight::cpu
