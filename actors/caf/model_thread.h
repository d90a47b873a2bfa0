#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "cuelight/actors/system/work_queue.h"
#include "cuelight/actors/workers.h"

namespace cuelight {

// Holds the model behind a ModelHandle, and does all for it that may compute or wait. Only serve() blocks;
// the other calls are carried out in order on its thread, and answered on any.
class ModelThread : public std::enable_shared_from_this<ModelThread> {
 public:
  template <class T>
  using Answer = std::function<void(Result<T>)>;

  // Returns why it has ended, once all is answered and it has let go of the model.
  Error serve(std::function<Result<Model>()> load);

  void run(std::vector<NamedTensor> inputs, RunOptions options, Answer<Outputs> answer);
  void info(Answer<ModelInfo> answer);
  void attach(std::shared_ptr<Subscriber> subscriber, Answer<void> answer);
  void detach(std::shared_ptr<Subscriber> subscriber, Answer<void> answer);
  void unload(Model::Runs runs, Answer<void> answer);
  // The answer is its address.
  void publish(Publication::Options options, Answer<std::string> answer);
  // Cancels its runs, and ends.
  void cancel_and_end();

 private:
  using Job = std::function<void()>;

  // False once it has ended.
  bool post(Job&& job);
  // Calls work(answer) if it is still open by then, and else answers why it is not.
  template <class T, class Work>
  void while_open(Answer<T> answer, Work work);
  // Null at the end.
  Job next_job();
  void close(Error reason);
  // For what waits for runs, which must not hold up the requests behind it.
  void run_blocking(Job job);

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Job> jobs_;
  bool has_ended_ = false;

  // These belong to the thread that serves.
  std::optional<Model> model_;
  std::optional<Error> closed_by_;
  std::map<uint64_t, PendingRun> runs_;
  uint64_t next_run_ = 0;
  std::map<std::shared_ptr<Subscriber>, Subscription> subscriptions_;
  std::vector<Publication> publications_;
  size_t blocking_jobs_ = 0;
  WorkQueue blocking_{"cuelight.caf", 64, 0};  // One thread for each wait; past this many they queue.
};

}  // namespace cuelight
