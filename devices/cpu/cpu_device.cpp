#include "cuelight/devices/cpu/cpu_device.h"

#include "cuelight/devices/cpu/bind.h"
#include "cuelight/devices/cpu/cores.h"
#include "cuelight/devices/cpu/evaluate.h"
#include "cuelight/devices/cpu/instruction_set.h"
#include "cuelight/devices/cpu/kernels/convolution/conv.h"
#include "cuelight/devices/cpu/pages.h"
#include "cuelight/devices/cpu/process_limits.h"
#include "cuelight/devices/cpu/weight_cache.h"

namespace cuelight::cpu {
namespace {

class CpuBinder final : public Binder {
 public:
  CpuBinder(Cores& cores, std::shared_ptr<WeightSpace> space) : cores_(cores), weights_(std::move(space)) {}

  Result<std::unique_ptr<BoundProgram>> bind(const Program& program) override {
    return bind_program(program, weights_, cores_);
  }

  void inherit(Binder& parents) override {
    if (auto* same = dynamic_cast<CpuBinder*>(&parents)) weights_.inherit(same->weights_);
  }

 private:
  Cores& cores_;
  WeightCache weights_;
};

class CpuDevice final : public Device {
 public:
  // The rates are those of a current server core with AVX-512, on data in its own cache.
  CpuDevice(std::unique_ptr<Cores> cores, int count)
      : cores_(std::move(cores)),
        target_{.cores = count,
                .multiply_adds_per_nanosecond = 50,
                .bytes_per_nanosecond = 20,
                .nanoseconds_per_step = 20,
                .nanoseconds_per_event = 10000,
                .evaluate = evaluate,
                .divide_filters = divide_filters} {}

  std::string name() const override { return "cpu"; }
  std::string instruction_set() const override { return std::string(vector_target()); }
  const Target& target() const override { return target_; }
  std::unique_ptr<Binder> make_binder(std::shared_ptr<WeightSpace> space) override {
    return std::make_unique<CpuBinder>(*cores_, std::move(space));
  }
  void start(std::function<void()> work) override { cores_->start(std::move(work)); }

  Result<Arena> allocate(size_t bytes) override {
    CUELIGHT_ASSIGN(std::shared_ptr<std::byte> memory, allocate_pages(bytes));
    return Arena{std::move(memory), bytes};
  }

 private:
  std::unique_ptr<Cores> cores_;
  Target target_;
};

}  // namespace

Result<std::unique_ptr<Device>> open(int cores) {
  CUELIGHT_TRY(cap_as_environment_says());
  const int count = cores > 0 ? cores : usable_cores();
  CUELIGHT_ASSIGN(std::unique_ptr<Cores> threads, Cores::create(count));
  return std::make_unique<CpuDevice>(std::move(threads), count);
}

}  // namespace cuelight::cpu
