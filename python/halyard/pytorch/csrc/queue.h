// Runs a process group's collectives one at a time, in the order in which they were made.
#pragma once

#include <deque>
#include <functional>
#include <thread>

#include "work.h"

namespace halyard {

// Threads that nobody joins, since the last reference to a group may be dropped on one of them.
// None may outlive the interpreter: releasing a tensor can take the GIL.
class Threads {
 public:
  static void start(std::function<void()> run) {
    auto& all = instance();
    std::lock_guard lock(all.mutex_);
    std::thread([&all, run = std::move(run)]() mutable {
      pthread_setname_np(pthread_self(), "halyard-work");
      isBackgroundThread = true;
      run();
      run = nullptr;
      std::lock_guard lock(all.mutex_);
      all.running_--;
      all.ended_.notify_all();
    }).detach();
    all.running_++;
  }

  static void awaitAll(Milliseconds timeout) {
    auto& all = instance();
    std::unique_lock lock(all.mutex_);
    all.ended_.wait_for(lock, timeout, [&] { return all.running_ == 0; });
  }

 private:
  static Threads& instance() {
    static auto* all = new Threads;
    return *all;
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  int running_ = 0;
};

// A future's callbacks run after its task has given up the turn, and another thread takes the next
// task. So a callback may make a collective and wait for it, as DDP's hooks do.
//
// Lock order: mutex_, then that of Threads.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  struct Task {
    c10::intrusive_ptr<Work> work;
    std::function<void()> run;
  };

  // Runs the step on this thread, unless other tasks come first.
  template <class Step>
  bool runIfIdle(Step&& step) {
    {
      std::lock_guard lock(mutex_);
      if (busy_ || !tasks_.empty()) return false;
      busy_ = true;
    }
    auto error = runInTurn(step);
    endTurn();
    if (error) std::rethrow_exception(error);
    return true;
  }

  void push(Task task) {
    std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (!busy_) wakeThread();
  }

  // Spares a caller that waits at once the wake-ups of a thread and of itself.
  void runIfNext(const Work* work) {
    std::unique_lock lock(mutex_);
    if (!busy_ && !tasks_.empty() && tasks_.front().work.get() == work) runNext(lock);
  }

  // Holds within a handler of Ctrl-C, which must not wait for the task that it has interrupted.
  bool isRunningHere() const { return runner_ == std::this_thread::get_id(); }

  bool awaitIdle(Milliseconds timeout) {
    std::unique_lock lock(mutex_);
    return await(idle_, lock, timeout, [&] { return !busy_ && tasks_.empty(); });
  }

  // Lets the threads end once no task is left.
  void close() {
    std::lock_guard lock(mutex_);
    closed_ = true;
    due_.notify_all();
  }

 private:
  template <class Step>
  std::exception_ptr runInTurn(Step& step) {
    OnlyCtrlC signals;
    runner_ = std::this_thread::get_id();
    auto error = attempt(step);
    runner_ = std::thread::id();
    return error;
  }

  void runNext(std::unique_lock<std::mutex>& lock) {
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    busy_ = true;
    lock.unlock();
    task.work->complete(runInTurn(task.run));
    endTurn();
    task.work->settleFuture();
  }

  void endTurn() {
    std::lock_guard lock(mutex_);
    busy_ = false;
    if (tasks_.empty()) {
      idle_.notify_all();
      if (closed_) due_.notify_all();
    } else {
      wakeThread();
    }
  }

  void wakeThread() {
    if (spareThreads_ > 0) return due_.notify_one();
    Threads::start([self = shared_from_this()] { self->serve(); });
    spareThreads_++;
  }

  void serve() {
    for (std::unique_lock lock(mutex_);; lock.lock(), spareThreads_++) {
      due_.wait(lock, [&] { return tasks_.empty() ? closed_ : !busy_; });
      spareThreads_--;
      if (tasks_.empty()) return;
      runNext(lock);
    }
  }

  std::mutex mutex_;
  std::condition_variable due_, idle_;
  std::deque<Task> tasks_;
  bool busy_ = false, closed_ = false;
  int spareThreads_ = 0;
  std::atomic<std::thread::id> runner_;
};

constexpr const char* kInterrupted = "halyard: a handler of Ctrl-C cannot use the process group whose collective it has interrupted";

// The work of a task in a queue.
class QueuedWork : public Work {
 public:
  QueuedWork(int rank, Label label, const Operands& operands, std::shared_ptr<Queue> queue, halyard_comm comm)
      : Work(rank, label, operands), queue_(std::move(queue)), comm_(comm) {}

  // After its own timeout the work goes on, as Gloo's does.
  bool wait(Milliseconds timeout) override {
    if (queue_->isRunningHere() && !isCompleted()) fail(kInterrupted);
    if (timeout == kNoTimeout) queue_->runIfNext(this);
    if (!awaitCompletion(timeout == kNoTimeout ? kForever : std::max(timeout, Milliseconds(0)))) {
      check(halyard_comm_explain(comm_, ("Operation " + timedOutAfter(timeout)).c_str()));
    }
    return true;
  }

 protected:
  const std::shared_ptr<Queue> queue_;
  const halyard_comm comm_;
};

}  // namespace halyard
