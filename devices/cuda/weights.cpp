#include "cuelight/devices/cuda/weights.h"

namespace cuelight::cuda {
namespace {

class UploadingSpace final : public WeightSpace {
 public:
  UploadingSpace(std::shared_ptr<Gpu> gpu, std::shared_ptr<WeightSpace> space)
      : gpu_(std::move(gpu)), space_(std::move(space)) {}

  Result<std::shared_ptr<const std::byte>> place(size_t bytes, const Fill& fill) override {
    const auto upload = [&](std::byte* to) -> Status {
      CUELIGHT_ASSIGN(Tensor staging, Tensor::allocate({DType::kUint8, {static_cast<int64_t>(bytes)}}));
      fill(staging.mutable_data());
      return gpu_->copy_now(to, staging.data(), bytes);
    };
    if (!space_) {
      CUELIGHT_ASSIGN(Gpu::Memory block, gpu_->allocate(bytes));
      CUELIGHT_TRY(upload(block.get()));
      return block;
    }
    Status uploaded;
    auto block = space_->place(bytes, [&](std::byte* to) { uploaded = upload(to); });
    CUELIGHT_TRY(uploaded);
    return block;
  }

  // Those that the CPU reads take none of the GPU's memory.
  Status count_plain(size_t /*bytes*/) override { return {}; }

  void release_plain(std::span<const std::byte> plain) override {
    if (space_) space_->release_plain(plain);
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<WeightSpace> space_;
};

}  // namespace

std::shared_ptr<WeightSpace> uploading_space(std::shared_ptr<Gpu> gpu, std::shared_ptr<WeightSpace> space) {
  return std::make_shared<UploadingSpace>(std::move(gpu), std::move(space));
}

}  // namespace cuelight::cuda
