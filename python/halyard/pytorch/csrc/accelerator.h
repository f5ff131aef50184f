// Collectives on an accelerator's tensors, through PyTorch's device-neutral streams.
#pragma once

#include <c10/core/Event.h>

#include "device.h"
#include "lane.h"
#include "queue.h"

namespace halyard {

// Reports whether a live graph has any of the communicator's calls.
inline bool isInGraph(halyard_comm comm) {
  uint64_t graphs;
  return halyard_comm_count_graphs(comm, &graphs) == HALYARD_OK && graphs > 0;
}

// Where an asynchronous operation has been queued, and its end there.
struct Branch {
  c10::Stream stream;
  std::shared_ptr<c10::Event> end;

  void join() const { end->block(currentStream(stream.device())); }
};

// A communicator on this rank's own device: its accelerator or, in a group with CPU ranks, perhaps the CPU.
// Calls are issued under mutex_, which may be held while the GIL is taken.
class DeviceCommunicator {
 public:
  // A rank that cannot open its device is named by the timeout.
  DeviceCommunicator(halyard_group group, c10::Device device, Milliseconds timeout) : device_(device), open_(device) {
    try {
      check(halyard_comm_create(group, open_.handle(), timeout.count(), &comm_));
    } catch (...) {
      open_.close();
      throw;
    }
  }

  halyard_comm comm() const { return comm_; }
  c10::Device device() const { return device_; }
  bool hasGraphs() const { return open_.hasGraphs(); }

  // A close would wait for the graphs that use the communicator, which a program may keep to its end.
  // So that one stays whole until a later call finds them gone.
  static void closeUnused(std::shared_ptr<DeviceCommunicator> retired = nullptr) {
    static std::mutex mutex;  // taken alone
    static auto* all = new std::vector<std::shared_ptr<DeviceCommunicator>>;
    std::lock_guard lock(mutex);
    if (retired) all->push_back(std::move(retired));
    std::erase_if(*all, [](const auto& each) { return !isInGraph(each->comm_) && each->close(); });
  }

  // Work that has been queued on a stream, to run at once.
  struct Queued {
    std::shared_ptr<Mark> done;  // fails with the communicator
    std::shared_ptr<Mark> left;  // is reached even then
    std::optional<Branch> branch;
  };

  // Queues the operation behind the current stream's work: on that stream, or beside it so that later work overlaps.
  template <class Operation>
  Queued enqueue(Lane lane, bool beside, const Operation& operation) {
    Queued queued;
    queued.branch = issue(lane, beside ? &eagerStream_ : nullptr, [&](const Lane& onStream) {
      operation(onStream);
      queued.done = open_.mark();
      OpenDevice* observer = OpenDevice::observer(device_);
      queued.left = observer ? observer->mark() : queued.done;
    });
    return queued;
  }

  // Is enqueue for a current stream that is being captured.
  template <class Operation>
  std::optional<Branch> capture(Lane lane, bool beside, const Operation& operation) {
    return issue(lane, beside ? &capturedStream_ : nullptr, operation);
  }

  // Returns once the work has ended, well or not, and takes its tensors.
  void await(const Queued& queued, Milliseconds timeout, std::any tensors) {
    auto error = attempt([&] {
      halyard_status status = queued.done->wait(timeout);
      if (status == HALYARD_PENDING) {
        halyard_comm_abort(comm_, HALYARD_ANY_RANK, timedOutAfter(timeout).c_str());
        status = halyard_comm_check(comm_);
      }
      check(status);
    });
    if (!error) return Leftovers::keep(std::move(tensors));
    halyard_comm_abort(comm_, HALYARD_ANY_RANK, "the wait was interrupted");  // unless it has failed, this releases the stream
    halyard_status status;
    do status = queued.left->wait(stranded_.empty() ? kAbortTakes : Milliseconds(0));
    while (status == HALYARD_ERROR_CANCELLED);
    if (status == HALYARD_PENDING) {
      stranded_.emplace_back(queued, std::move(tensors));
    } else {
      Leftovers::keep(std::move(tensors));
    }
    std::rethrow_exception(error);
  }

 private:
  static constexpr Milliseconds kAbortTakes{3000};

  template <class Operation>
  std::optional<Branch> issue(Lane lane, std::optional<c10::Stream>* side, const Operation& operation) {
    WithoutGIL unlocked;
    std::lock_guard lock(mutex_);
    std::optional<Branch> branch;
    if (side) {
      if (!*side) *side = pooledStream(device_);
      branch = Branch{**side, std::make_shared<c10::Event>(device_.type())};
      branch->end->record(currentStream(device_));
      branch->end->block(branch->stream);
    }
    auto error = attempt([&] {
      c10::StreamGuard current(branch ? branch->stream : currentStream(device_));
      lane.accelerator = &open_;
      operation(lane);
    });
    if (branch) branch->end->record(branch->stream);
    if (!error) return branch;
    if (branch) branch->join();  // nobody else will, and copies may have been queued
    std::rethrow_exception(error);
  }

  bool close() {
    if (std::ranges::any_of(stranded_, [](const auto& work) { return work.first.left->wait(Milliseconds(0)) == HALYARD_PENDING; })) return false;
    Leftovers::keep(std::exchange(stranded_, {}));
    if (halyard_comm_close(comm_) == HALYARD_ERROR_BUSY) {
      halyard_comm_abort(comm_, HALYARD_ANY_RANK, "the process group has ended with a collective in flight");
      if (halyard_comm_close(comm_) == HALYARD_ERROR_BUSY) return false;
    }
    open_.close();
    return true;
  }

  const c10::Device device_;
  OpenDevice open_;
  halyard_comm comm_ = 0;
  std::mutex mutex_;
  // A stream stays in a capture until that ends, and can take no other work meanwhile.
  std::optional<c10::Stream> eagerStream_, capturedStream_;
  // Failed work that is still on the device, as under HCCL, which has no abort. It is the group's queue's until the close.
  std::vector<std::pair<Queued, std::any>> stranded_;
};

// Work on a stream. Unless it blocks, its wait has the current stream wait, and not the host. A failure then shows only in a later call.
class StreamWork final : public QueuedWork {
 public:
  template <class... Arguments>
  StreamWork(c10::Device device, std::optional<Branch> branch, bool blocks, Arguments&&... arguments)
      : QueuedWork(std::forward<Arguments>(arguments)...), device_(device), branch_(std::move(branch)), blocks_(blocks) {}

  bool wait(Milliseconds timeout) override {
    if (isCapturing(device_)) return QueuedWork::wait(timeout);  // a graph cannot wait for work outside it
    if (blocks_ || timeout != kNoTimeout || isCompleted()) {
      QueuedWork::wait(timeout);
    } else {
      check(halyard_comm_check(comm_));
      if (branch_) branch_->join();
      synchronize();
    }
    Leftovers::release();
    return true;
  }

 private:
  const c10::Device device_;
  const std::optional<Branch> branch_;
  const bool blocks_;
};

// Work on a branch of a graph. The host has nothing to wait for, so it is complete from the start.
// Until the branch is joined, the graph's pool must not give its tensors to later work.
class CapturedWork final : public Work {
 public:
  CapturedWork(int rank, Label label, Operands operands, Branch branch, std::any operation)
      : Work(rank, label, operands), branch_(std::move(branch)), unjoined_(std::move(operands)), operation_(std::move(operation)) {
    complete(nullptr);
  }

  // Its future, or later work, may join the branch. The allocator then keeps the memory for the rest of the capture.
  ~CapturedWork() override {
    attempt([&] {
      c10::impl::VirtualGuardImpl vendor(branch_.stream.device_type());
      for (const auto* tensors : {&unjoined_.inputs, &unjoined_.outputs}) {
        for (const auto& tensor : *tensors) {
          if (tensor.defined()) vendor.recordDataPtrOnStream(tensor.storage().data_ptr(), branch_.stream);
        }
      }
    });
  }

  bool wait(Milliseconds) override {
    c10::Stream stream = currentStream(branch_.stream.device());
    std::unique_lock lock(mutex_);
    bool hasJoined = std::exchange(joinedBy_, stream) == stream;
    lock.unlock();
    if (!hasJoined && isStillCaptured()) branch_.join();
    lock.lock();
    auto released = std::pair(std::exchange(unjoined_, {}), std::exchange(operation_, {}));
    lock.unlock();
    synchronize();
    return true;
  }

  void blockCurrentStream() override { wait(kNoTimeout); }

  bool isCaptured() const override { return true; }

  // A future marks the stream on which it is completed, if its value has a tensor there.
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    if (!hasAcceleratorOutput()) wait(kNoTimeout);
    c10::StreamGuard current(branch_.stream);
    return Work::getFuture();
  }

 private:
  bool isStillCaptured() const {
    c10::StreamGuard current(branch_.stream);
    return isCapturing(branch_.stream.device());
  }

  const Branch branch_;
  // mutex_ guards these.
  Operands unjoined_;
  std::any operation_;  // may have a factor on the device
  std::optional<c10::Stream> joinedBy_;
};

}  // namespace halyard
