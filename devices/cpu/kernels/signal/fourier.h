#pragma once

#include <complex>
#include <cstdint>
#include <vector>

namespace cuelight::cpu {

using Complex = std::complex<double>;

// The powers of a root of unity, clockwise.
class RootsOfUnity {
 public:
  // Of a higher order, each is the product of two from tables of about the order's square root.
  static constexpr int64_t kMostListed = 4096;

  explicit RootsOfUnity(int64_t order = 0);

  // Calls use(root), where root(power) gives one.
  template <class Use>
  void visit(Use use) const;

 private:
  int fine_bits_ = 0;
  std::vector<Complex> fine_, coarse_;
};

// The forward discrete Fourier transform of one length, in O(n log n) whatever its factors are. It keeps at
// most 200 KiB of tables.
class FourierTransform {
 public:
  explicit FourierTransform(int64_t length);

  size_t scratch_bytes() const {
    return (2 * size_ + (needs_preparing() ? size_ / 2 + 1 : 0)) * sizeof(Complex);
  }
  // Whether prepare() has work to do, which is about half that of a transform.
  bool needs_preparing() const { return convolves() && filter_spectrum_.empty(); }
  // Once, before any number of transforms in this scratch.
  void prepare(Complex* scratch) const;
  // The signal is at the start of the scratch. Returns where in the scratch its spectrum is.
  const Complex* operator()(Complex* scratch) const;

 private:
  // Bluestein's algorithm turns a length with a large prime factor into a longer convolution.
  bool convolves() const { return size_ != length_; }
  // Transforms size_ numbers. Both arrays are overwritten, and one is returned.
  Complex* by_factors(Complex* from, Complex* to) const;
  // Calls visit(index, the chirp there) for each index of the signal.
  template <class Visit>
  void for_each_of_chirp(Visit visit) const;
  const Complex* transform_filter(Complex* scratch) const;

  int64_t length_, size_;
  std::vector<int64_t> factors_;  // Of size_.
  RootsOfUnity roots_, chirp_roots_;
  // Of a short convolution. A long one's is in the scratch: only its first half, as it is symmetric.
  std::vector<Complex> filter_spectrum_;
};

// Sets [begin, end) to zero, with stop points.
void clear_numbers(Complex* begin, Complex* end);

}  // namespace cuelight::cpu
