// Collectives on an accelerator's tensors, through PyTorch's device-neutral streams.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "lane.h"
#include "queue.h"

namespace halyard {

// A communicator on this rank's own device: its accelerator or, in a group with CPU ranks, perhaps the CPU.
// Calls are issued under mutex_, which may be held while the GIL is taken.
class DeviceCommunicator {
 public:
  DeviceCommunicator(halyard_group group, c10::Device device, Milliseconds timeout) : device_(device) {
    // Vendors share PyTorch's name for a device, so the library finds whose it is. A rank that fails here is named by the timeout.
    check(halyard_device_open(device.is_cpu() ? "host" : nullptr, device.is_cpu() ? "0" : std::to_string(device.index()).c_str(), &handle_));
    try {
      halyard_device_info info{.size = sizeof info};
      check(halyard_device_describe(handle_, &info));
      if (!device.is_cpu() && std::string_view(info.backend) == "host") fail(c10::str("halyard: no backend serves ", device, "; devinfo says why"));
      check(halyard_comm_create(group, handle_, timeout.count(), &comm_));
    } catch (...) {
      halyard_device_close(handle_);
      throw;
    }
  }

  halyard_comm comm() const { return comm_; }
  c10::Device device() const { return device_; }

  // Follows the communicator's close.
  void close() {
    for (auto [_, stream] : streams_) halyard_stream_close(stream);
    halyard_device_close(handle_);
  }

  // Work that has been queued on a stream.
  struct Queued {
    halyard_event done;
    std::shared_ptr<c10::Event> reached;
  };

  // Queues the operation behind the current stream's work: on that stream, or beside it so that later work overlaps.
  template <class Operation>
  Queued enqueue(Lane lane, bool beside, const Operation& operation) {
    WithoutGIL unlocked;
    std::lock_guard lock(mutex_);
    c10::impl::VirtualGuardImpl vendor(device_.type());
    c10::Stream stream = vendor.getStream(device_);
    Queued queued{0, std::make_shared<c10::Event>(device_.type())};
    if (beside) {
      if (!ownStream_) ownStream_ = vendor.getStreamFromGlobalPool(device_, /*isHighPriority=*/true);
      queued.reached->record(stream);
      stream = *ownStream_;
      queued.reached->block(stream);
    }
    c10::StreamGuard current(stream);
    at::AutoDispatchBelowADInplaceOrView hidden;
    lane.stream = wrap(stream);
    operation(lane);
    queued.reached->record(stream);
    check(halyard_event_create(handle_, &queued.done));
    if (auto error = attempt([&] { check(halyard_stream_record(lane.stream, queued.done)); })) {
      halyard_event_close(queued.done);
      std::rethrow_exception(error);
    }
    return queued;
  }

  // Returns once the work has left the device, well or not, so that its tensors can be released.
  static void await(const Queued& queued, halyard_comm comm, Milliseconds timeout) {
    auto error = attempt([&] {
      halyard_status status = halyard_event_wait(queued.done, timeout.count());
      if (status == HALYARD_PENDING) {
        halyard_comm_abort(comm, HALYARD_ANY_RANK, timedOutAfter(timeout).c_str());
        status = halyard_comm_check(comm);
      }
      check(status);
    });
    if (error) {
      halyard_comm_abort(comm, HALYARD_ANY_RANK, "the wait was interrupted");  // unless it has failed, this releases the stream
      queued.reached->synchronize();
    }
    halyard_event_close(queued.done);
    if (error) std::rethrow_exception(error);
  }

 private:
  // The stream is the current one. PyTorch never destroys its streams.
  halyard_stream wrap(c10::Stream stream) {
    if (auto known = streams_.find(stream.id()); known != streams_.end()) return known->second;
    uint64_t native = [&] {
      py::gil_scoped_acquire gil;
      return helpers.nativeStream(device_).cast<uint64_t>();
    }();
    halyard_stream wrapped;
    check(halyard_stream_wrap(handle_, native, &wrapped));
    return streams_[stream.id()] = wrapped;
  }

  const c10::Device device_;
  halyard_device handle_ = 0;
  halyard_comm comm_ = 0;
  std::mutex mutex_;
  std::optional<c10::Stream> ownStream_;
  std::unordered_map<c10::StreamId, halyard_stream> streams_;
};

// Work whose wait has the current stream wait, and not the host. A failure then shows only in a later call.
class StreamOrderedWork final : public QueuedWork {
 public:
  template <class... Arguments>
  StreamOrderedWork(c10::Device device, std::shared_ptr<c10::Event> reached, Arguments&&... arguments)
      : QueuedWork(std::forward<Arguments>(arguments)...), device_(device), reached_(std::move(reached)) {}

  bool wait(Milliseconds timeout) override {
    if (timeout != kNoTimeout || isCompleted()) return QueuedWork::wait(timeout);
    check(halyard_comm_check(comm_));
    reached_->block(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
    synchronize();
    return true;
  }

 private:
  const c10::Device device_;
  const std::shared_ptr<c10::Event> reached_;
};

}  // namespace halyard
