#include "cuelight/dump/profile.h"

#include <mutex>

#include "cuelight/dump/tracing/profile_file.h"
#include "cuelight/dump/tracing/timeline.h"
#include "cuelight/runtime/support/file_bytes.h"

namespace cuelight {
namespace {

constexpr size_t kProfileChunkBytes = 64 << 10;  // Enough that the calls to write it cost nothing.

class ChromeProfile final : public Profile {
 public:
  explicit ChromeProfile(std::filesystem::path path) : path_(std::move(path)) {}

  Result<Interest> attach(const ObservedModel& model) override {
    const std::lock_guard lock(mutex_);
    timeline_ = std::make_unique<Timeline>(model, std::chrono::steady_clock::now());
    file_ = std::make_unique<ProfileFile>();
    CUELIGHT_TRY(or_give_up(file_->begin(path_, Timeline::kOpening)));
    CUELIGHT_TRY(write_text());
    return Interest{.timeline = true};
  }

  Status run_ended(const RunReport& report) override {
    const std::lock_guard lock(mutex_);
    if (!file_) return {};
    timeline_->add(report);
    return timeline_->text().size() < kProfileChunkBytes ? Status() : write_text();
  }

  Status detach() override {
    const std::lock_guard lock(mutex_);
    if (!file_) return {};
    timeline_->text() += Timeline::kClosing;
    CUELIGHT_TRY(write_text());
    CUELIGHT_TRY(or_give_up(file_->finish()));
    file_.reset();
    return {};
  }

  std::vector<StepCost> costs() const override {
    const std::lock_guard lock(mutex_);
    return timeline_ ? timeline_->costs() : std::vector<StepCost>();
  }

 private:
  Status write_text() {
    const Status written = file_->append(timeline_->text());
    timeline_->text().clear();
    return or_give_up(written);
  }

  Status or_give_up(const Status& status) {
    if (!status) file_.reset();
    return naming_file("write the profile", path_, status);
  }

  std::filesystem::path path_;
  mutable std::mutex mutex_;  // costs() comes from another thread, perhaps while runs go on.
  std::unique_ptr<Timeline> timeline_;
  std::unique_ptr<ProfileFile> file_;  // Null after an error, and after detach().
};

}  // namespace

std::shared_ptr<Profile> make_profile(const std::filesystem::path& path) {
  return std::make_shared<ChromeProfile>(path);
}

}  // namespace cuelight
