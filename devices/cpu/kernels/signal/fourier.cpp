#include "cuelight/devices/cpu/kernels/signal/fourier.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numbers>
#include <span>

#include "cuelight/devices/cpu/stop.h"

namespace cuelight::cpu {
namespace {

// A pass costs as much as its factor. Past this one, the two longer transforms of a convolution are cheaper.
constexpr int64_t kLargestFactor = 31;

// The operator of std::complex calls the library to mend infinities, which takes several times as long.
Complex times(const Complex& a, const Complex& b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

Complex clockwise(int64_t steps, int64_t steps_per_turn) {
  return std::polar(1.0,
                    -2 * std::numbers::pi * static_cast<double>(steps) / static_cast<double>(steps_per_turn));
}

// Divides them out of `rest`.
std::vector<int64_t> take_small_factors(int64_t& rest) {
  std::vector<int64_t> factors;
  for (; rest % 4 == 0; rest /= 4) factors.push_back(4);
  for (int64_t factor = 2; factor <= kLargestFactor; ++factor) {
    for (; rest % factor == 0; rest /= factor) factors.push_back(factor);
  }
  return factors;
}

// One pass of Stockham's algorithm, which needs no reordering: `stride` interleaved transforms become
// `factor` times as many, each of `length` numbers.
template <class Root>
struct FourierPass {
  struct Range {
    int64_t begin, end;
  };

  const Complex* from;
  Complex* to;
  Root root_at;
  int64_t factor, length, stride;

  void run() const {
    // Cutting a short pass would take as long as doing it.
    if (factor * length * stride <= kWorkPerStopCheck) return over({0, length}, {0, stride});
    for_each_chunk(length, factor * stride, [this](int64_t begin, int64_t end) {
      for_each_chunk(stride, [=, this](int64_t first, int64_t stop) { over({begin, end}, {first, stop}); });
    });
  }

  void over(Range places, Range lanes) const { factor == 4 ? by_four(places, lanes) : by_any(places, lanes); }

  [[gnu::noinline]] void by_four(Range places, Range lanes) const {
    const int64_t gap = length * stride;
    for (int64_t place = places.begin; place < places.end; ++place) {
      // GCC would pass copies through the stack in halves, which stalls the loads that follow.
      const Complex& first = root_at(place * stride);
      const Complex& second = root_at(2 * place * stride);
      const Complex& third = root_at(3 * place * stride);
      for (int64_t lane = lanes.begin; lane < lanes.end; ++lane) {
        const Complex* in = from + place * stride + lane;
        Complex* out = to + 4 * place * stride + lane;
        const Complex even_sum = in[0] + in[2 * gap], even_rest = in[0] - in[2 * gap];
        const Complex odd_sum = in[gap] + in[3 * gap], odd_rest = in[gap] - in[3 * gap];
        const Complex turned(odd_rest.imag(), -odd_rest.real());
        out[0] = even_sum + odd_sum;
        out[stride] = times(even_rest + turned, first);
        out[2 * stride] = times(even_sum - odd_sum, second);
        out[3 * stride] = times(even_rest - turned, third);
      }
    }
  }

  [[gnu::noinline]] void by_any(Range places, Range lanes) const {
    const int64_t gap = length * stride;
    const int64_t count = lanes.end - lanes.begin;
    std::array<Complex, kLargestFactor> turns;
    for (int64_t turn = 0; turn < factor; ++turn) turns[turn] = root_at(turn * gap);
    for (int64_t place = places.begin; place < places.end; ++place) {
      for (int64_t bin = 0; bin < factor; ++bin) {
        const Complex* in = from + place * stride + lanes.begin;
        Complex* out = to + (factor * place + bin) * stride + lanes.begin;
        std::copy_n(in, count, out);
        for (int64_t term = 1, turn = 0; term < factor; ++term) {
          turn += turn + bin < factor ? bin : bin - factor;
          const Complex root = turns[turn];
          for (int64_t lane = 0; lane < count; ++lane) out[lane] += times(in[term * gap + lane], root);
        }
        if (place == 0 || bin == 0) continue;
        const Complex twiddle = root_at(place * bin * stride);
        for (int64_t lane = 0; lane < count; ++lane) out[lane] = times(out[lane], twiddle);
      }
    }
  }
};

}  // namespace

RootsOfUnity::RootsOfUnity(int64_t order) {
  if (order > kMostListed) {
    fine_bits_ = static_cast<int>(std::bit_width<uint64_t>(order) / 2);
    coarse_.resize(((order - 1) >> fine_bits_) + 1);
  }
  fine_.resize(coarse_.empty() ? order : int64_t{1} << fine_bits_);
  for (int64_t step = 0; step < std::ssize(fine_); ++step) fine_[step] = clockwise(step, order);
  for (int64_t step = 0; step < std::ssize(coarse_); ++step)
    coarse_[step] = clockwise(step << fine_bits_, order);
}

template <class Use>
void RootsOfUnity::visit(Use use) const {
  const Complex* fine = fine_.data();
  if (coarse_.empty()) return use([fine](int64_t power) -> const Complex& { return fine[power]; });
  use([fine, coarse = coarse_.data(), bits = fine_bits_](int64_t power) {
    return times(coarse[power >> bits], fine[power & ((int64_t{1} << bits) - 1)]);
  });
}

void clear_numbers(Complex* begin, Complex* end) {
  for_each_chunk(end - begin,
                 [=](int64_t first, int64_t stop) { std::fill(begin + first, begin + stop, Complex()); });
}

FourierTransform::FourierTransform(int64_t length) : length_(length), size_(length) {
  int64_t rest = length;
  factors_ = take_small_factors(rest);
  if (rest > 1) {
    rest = size_ = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
    factors_ = take_small_factors(rest);
    chirp_roots_ = RootsOfUnity(2 * length);
  }
  roots_ = RootsOfUnity(size_);
  if (!convolves() || size_ > RootsOfUnity::kMostListed) return;
  std::vector<Complex> scratch(2 * size_);
  const Complex* spectrum = transform_filter(scratch.data());
  filter_spectrum_.assign(spectrum, spectrum + size_);
}

template <class Visit>
void FourierTransform::for_each_of_chirp(Visit visit) const {
  chirp_roots_.visit([&](auto root_at) {
    int64_t square = 0;  // Of the index, modulo the roots' order.
    for_each_index(length_, [&](int64_t at) {
      visit(at, root_at(square));
      square += 2 * at + 1;
      if (square >= 2 * length_) square -= 2 * length_;
    });
  });
}

const Complex* FourierTransform::transform_filter(Complex* scratch) const {
  clear_numbers(scratch + length_, scratch + size_ - length_ + 1);
  for_each_of_chirp([&](int64_t at, Complex chirp) {
    scratch[at] = scratch[at > 0 ? size_ - at : 0] = std::conj(chirp) / static_cast<double>(size_);
  });
  return by_factors(scratch, scratch + size_);
}

void FourierTransform::prepare(Complex* scratch) const {
  if (!needs_preparing()) return;
  const Complex* spectrum = transform_filter(scratch);
  for_each_index(size_ / 2 + 1, [&](int64_t at) { scratch[2 * size_ + at] = spectrum[at]; });
}

Complex* FourierTransform::by_factors(Complex* from, Complex* to) const {
  int64_t stride = 1;
  for (const int64_t factor : factors_) {
    roots_.visit([&]<class Root>(Root root) {
      FourierPass<Root>{from, to, root, factor, size_ / stride / factor, stride}.run();
    });
    std::swap(from, to);
    stride *= factor;
  }
  return from;
}

const Complex* FourierTransform::operator()(Complex* scratch) const {
  if (!convolves()) return by_factors(scratch, scratch + size_);

  for_each_of_chirp([=](int64_t at, Complex chirp) { scratch[at] = times(scratch[at], chirp); });
  clear_numbers(scratch + length_, scratch + size_);
  const Complex* spectrum = by_factors(scratch, scratch + size_);
  const std::span<const Complex> filter =
      needs_preparing() ? std::span<const Complex>(scratch + 2 * size_, size_ / 2 + 1) : filter_spectrum_;
  // Between two conjugations, the forward transform is the inverse.
  for_each_index(size_, [&](int64_t at) {
    scratch[at] = std::conj(times(spectrum[at], filter[at < std::ssize(filter) ? at : size_ - at]));
  });
  const Complex* convolved = by_factors(scratch, scratch + size_);
  for_each_of_chirp([=](int64_t at, Complex chirp) { scratch[at] = times(std::conj(convolved[at]), chirp); });
  return scratch;
}

}  // namespace cuelight::cpu
