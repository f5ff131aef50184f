// What PyTorch waits on.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <c10/core/StreamGuard.h>

#include <thread>

#include "operands.h"

namespace halyard {

// Names an operation, for PyTorch's profiler too.
struct Label {
  c10d::OpType type;
  const char* title;
  size_t lists = 1;  // of equal length, in which a future gives the outputs if there are several
};

// Work whose future is made on demand. mutex_ guards future_, and is never held while a callback runs.
class Work : public c10d::Work {
 public:
  Work(int rank, Label label, const Operands& operands)
      : c10d::Work(rank, label.type, at::hasCallbacks() ? label.title : nullptr, at::hasCallbacks() ? std::optional(operands.inputs) : std::nullopt),
        outputs_(operands.outputs),
        given_(operands.given),
        lists_(label.lists) {}

  ~Work() override {
    if (isBackgroundThread && hasAcceleratorOutput()) Leftovers::keep(std::tuple(std::move(outputs_), std::move(given_), std::move(future_)));
  }

  Tensors result() override {
    TORCH_CHECK(isCompleted(), "Work needs to be completed before calling result(). Should call wait() before result().");
    return results();
  }

  virtual bool isCaptured() const { return false; }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    std::unique_lock lock(mutex_);
    if (future_) return future_;
    std::vector<c10::Device> devices;
    if (hasAcceleratorOutput()) devices.push_back(outputs_[0].device());
    auto future = future_ = c10::make_intrusive<c10::ivalue::Future>(lists_ > 1 ? c10::ListType::create(c10::ListType::ofTensors()) : c10::ListType::ofTensors(), devices);
    bool isOver = completed_;
    lock.unlock();
    isOver ? settleFuture() : futureWanted();
    return future;
  }

  // Ends waits. settleFuture must follow.
  void complete(std::exception_ptr error) { finish(std::move(error)); }

  // Completes the future once, if there is one, and so runs its callbacks.
  void settleFuture() {
    std::unique_lock lock(mutex_);
    if (!future_ || std::exchange(settled_, true)) return;
    auto [future, error] = std::pair(future_, exception_);
    lock.unlock();
    // A future marks the current stream, whose capture would take in the callbacks of work that is over.
    c10::OptionalStreamGuard outside;
    if (hasAcceleratorOutput() && !isCaptured()) outside.reset_stream(c10::Stream(c10::Stream::DEFAULT, outputs_[0].device()));
    error ? future->setError(error) : future->markCompleted(value());
  }

 protected:
  virtual void futureWanted() {}

  bool hasAcceleratorOutput() const { return !outputs_.empty() && isOnAccelerator(outputs_[0]); }

  // Fails the future of unfinished work, which goes on. The next call of getFuture makes another.
  void expireFuture(const std::string& text) {
    std::unique_lock lock(mutex_);
    if (completed_) return;
    auto future = std::exchange(future_, {});
    lock.unlock();
    future->setError(std::make_exception_ptr(c10::DistBackendError({__func__, __FILE__, __LINE__}, text)));
  }

  // Returns false after the timeout, and throws the work's error.
  bool awaitCompletion(Milliseconds timeout) {
    std::unique_lock lock(mutex_);
    if (!await(cv_, lock, timeout, [&] { return completed_; })) return false;
    auto [future, error] = std::pair(future_, exception_);
    lock.unlock();
    if (future) {
      settleFuture();
      // Another thread may just be settling it. The future's own wait would involve the current stream, which may be in a capture.
      while (!future->completed()) std::this_thread::yield();
    }
    if (error) std::rethrow_exception(error);
    synchronize();
    return true;
  }

 private:
  // Returns the caller's own tensors, unless it has pointed them elsewhere.
  Tensors results() const {
    Tensors all = given_;
    for (size_t i = 0; i < all.size(); i++) {
      if (!sharesData(all[i], outputs_[i])) all[i] = outputs_[i];
    }
    return all;
  }

  c10::IValue value() const {
    Tensors all = results();
    if (lists_ <= 1) return all;
    std::vector<Tensors> lists(lists_);
    for (size_t i = 0; i < all.size(); i++) lists[i * lists_ / all.size()].push_back(all[i]);
    return lists;
  }

  Tensors outputs_, given_;
  const size_t lists_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  bool settled_ = false;
};

// Runs the step, and returns what it throws. Copies are hidden from autograd, as the library's own writes are.
template <class Step>
std::exception_ptr attempt(Step&& step) {
  try {
    at::AutoDispatchBelowADInplaceOrView hidden;
    step();
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

// The work of all the calls in a coalescing block.
class JointWork final : public c10d::Work {
 public:
  JointWork(int rank, std::vector<c10::intrusive_ptr<c10d::Work>> parts) : c10d::Work(rank, c10d::OpType::COALESCED), parts_(std::move(parts)) {}

  bool isCompleted() override {
    return std::all_of(parts_.begin(), parts_.end(), [](const auto& part) { return part->isCompleted(); });
  }

  bool isSuccess() const override { return !exception(); }

  std::exception_ptr exception() const override {
    for (const auto& part : parts_) {
      if (auto error = part->exception()) return error;
    }
    return nullptr;
  }

  bool wait(Milliseconds timeout) override {
    for (const auto& part : parts_) part->wait(timeout);
    return true;
  }

  Tensors result() override {
    Tensors all;
    for (const auto& part : parts_) std::ranges::copy(part->result(), std::back_inserter(all));
    return all;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    c10::List<c10::intrusive_ptr<c10::ivalue::Future>> futures(c10::FutureType::create(c10::ListType::ofTensors()));
    for (const auto& part : parts_) {
      if (static_cast<halyard::Work&>(*part).isCaptured()) {
        part->wait();  // the joint future knows no streams
      } else {
        futures.push_back(part->getFuture());
      }
    }
    return c10::collectAll(futures)->then(
        [self = c10::intrusive_ptr<JointWork>::reclaim_copy(this)](c10::ivalue::Future& collected) {
          collected.value();  // throws the first failure
          return c10::IValue(self->result());
        },
        c10::ListType::ofTensors());
  }

 private:
  const std::vector<c10::intrusive_ptr<c10d::Work>> parts_;
};

}  // namespace halyard
