#include "cuelight/actors/caf/model_thread.h"

#include "cuelight/actors/system/guarded.h"

namespace cuelight {

Error ModelThread::serve(std::function<Result<Model>()> load) {
  if (Result<Model> loaded = guarded(std::exchange(load, nullptr)))
    model_ = std::move(*loaded);
  else
    close(loaded.error());
  {
    const std::stop_callback on_unload(model_ ? model_->unloaded() : std::stop_token(), [this] {
      post([this] { close({ErrorKind::kInvalid, "the model has been unloaded"}); });
    });
    while (const Job job = next_job()) job();
  }
  blocking_.stop();
  publications_.clear();
  model_.reset();
  return *closed_by_;
}

bool ModelThread::post(Job&& job) {
  const std::lock_guard lock(mutex_);
  if (has_ended_) return false;
  jobs_.push_back(std::move(job));
  posted_.notify_one();
  return true;
}

ModelThread::Job ModelThread::next_job() {
  const bool is_done = closed_by_ && runs_.empty() && blocking_jobs_ == 0;
  std::unique_lock lock(mutex_);
  posted_.wait(lock, [&] { return is_done || !jobs_.empty(); });
  has_ended_ = jobs_.empty();
  if (has_ended_) return nullptr;
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

template <class T, class Work>
void ModelThread::while_open(Answer<T> answer, Work work) {
  Job job = [this, answer, work = std::move(work)] {
    const Status begun = closed_by_ ? Failure(*closed_by_) : guarded([&] { return work(answer), Status(); });
    if (!begun) answer(Failure(begun.error()));
  };
  if (!post(std::move(job))) answer(Failure(*closed_by_));
}

void ModelThread::close(Error reason) {
  if (closed_by_) return;
  closed_by_ = std::move(reason);
  for (auto& [subscriber, subscription] : std::exchange(subscriptions_, {}))
    run_blocking([last = std::move(subscription)] { std::ignore = last.detach(); });
}

void ModelThread::run_blocking(Job job) {
  blocking_.push([this, job = std::move(job)] {
    job();
    post([this] { --blocking_jobs_; });
  });
  ++blocking_jobs_;
}

void ModelThread::run(std::vector<NamedTensor> inputs, RunOptions options, Answer<Outputs> answer) {
  while_open(std::move(answer),
             [this, inputs = std::move(inputs), options = std::move(options)](const Answer<Outputs>& done) {
               const uint64_t id = next_run_++;
               const auto end = [self = shared_from_this(), id, done](Result<Outputs> outputs) {
                 done(std::move(outputs));
                 self->post([self, id] { self->runs_.erase(id); });
               };
               runs_.emplace(id, model_->submit(inputs, options, end));
             });
}

void ModelThread::info(Answer<ModelInfo> answer) {
  while_open(std::move(answer), [this](const Answer<ModelInfo>& done) { done(model_->info()); });
}

void ModelThread::attach(std::shared_ptr<Subscriber> subscriber, Answer<void> answer) {
  while_open(std::move(answer), [this, subscriber = std::move(subscriber)](const Answer<void>& done) {
    done(model_->attach(subscriber).map([&](const Subscription& subscription) {
      subscriptions_.emplace(subscriber, subscription);
    }));
  });
}

void ModelThread::detach(std::shared_ptr<Subscriber> subscriber, Answer<void> answer) {
  while_open(std::move(answer), [this, subscriber = std::move(subscriber)](const Answer<void>& done) {
    const auto found = subscriptions_.extract(subscriber);
    if (!found) return done(invalid("the actor is not attached to this model"));
    run_blocking([subscription = std::move(found.mapped()), done] { done(subscription.detach()); });
  });
}

void ModelThread::unload(Model::Runs runs, Answer<void> answer) {
  while_open(std::move(answer), [this, runs](const Answer<void>& done) {
    run_blocking([this, runs, done] { done(guarded([&] { return model_->unload(runs), Status(); })); });
  });
}

void ModelThread::publish(Publication::Options options, Answer<std::string> answer) {
  while_open(std::move(answer), [this, options = std::move(options)](const Answer<std::string>& done) {
    done(Publication::start(*model_, options).map([&](const Publication& started) {
      return publications_.emplace_back(started).address();
    }));
  });
}

void ModelThread::cancel_and_end() {
  post([this] {
    for (const auto& [id, run] : runs_) run.cancel();
    close({ErrorKind::kCancelled, "the model's actor has been told to exit"});
  });
}

}  // namespace cuelight
