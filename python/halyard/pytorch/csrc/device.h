// PyTorch's devices and streams as the library sees them. Unlike PyTorch's own, its waits and
// copies invalidate no capture, on whichever thread they are made.
#pragma once

#include <ATen/DeviceAccelerator.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "operands.h"

namespace halyard {

inline c10::Stream currentStream(c10::Device device) { return c10::impl::VirtualGuardImpl(device.type()).getStream(device); }

inline c10::Stream pooledStream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, /*isHighPriority=*/true);
}

// The work that a stream had when this was made.
class Mark {
 public:
  Mark(halyard_device device, halyard_stream stream) {
    check(halyard_event_create(device, &event_));
    try {
      check(halyard_stream_record(stream, event_));
    } catch (...) {
      halyard_event_close(event_);
      throw;
    }
  }

  Mark(const Mark&) = delete;
  ~Mark() { halyard_event_close(event_); }

  halyard_status wait(Milliseconds timeout) const { return halyard_event_wait(event_, timeout.count()); }

 private:
  halyard_event event_ = 0;
};

// An open device. Its streams fail with a communicator that uses them. mutex_ is a leaf lock.
class OpenDevice {
 public:
  explicit OpenDevice(c10::Device device) : device_(device) {
    check(halyard_device_open(backendOf(device).c_str(), device.is_cpu() ? "0" : std::to_string(device.index()).c_str(), &handle_));
    hasGraphs_ = halyard_device_supports(handle_, "graphs") == HALYARD_OK;
  }

  // Returns the process's one that no communicator uses, so that its streams never fail. It is null if no backend serves the device.
  static OpenDevice* observer(c10::Device device) {
    static std::mutex mutex;  // a leaf lock
    static auto* all = new std::unordered_map<c10::Device, OpenDevice*>;
    if (!device.is_cuda() && !device.is_privateuseone()) return nullptr;
    std::unique_lock lock(mutex);
    if (auto known = all->find(device); known != all->end()) return known->second;
    lock.unlock();
    std::unique_ptr<OpenDevice> opened;
    try {
      opened = std::make_unique<OpenDevice>(device);
    } catch (const c10::DistBackendError&) {  // a collective on the device reports it
    }
    lock.lock();
    auto [place, isNew] = all->try_emplace(device, opened.get());
    if (isNew) return opened.release();
    if (opened) opened->close();
    return place->second;
  }

  halyard_device handle() const { return handle_; }
  bool hasGraphs() const { return hasGraphs_; }

  // Wraps PyTorch's current stream, which PyTorch never destroys. Ask anew for each call on it: a plug-in may
  // launch its work from a queue on the host, as torch_npu does, and empties that when it tells the handle.
  halyard_stream stream() {
    Wrapped stream = wrapCurrent();
    if (!device_.is_privateuseone()) return stream.handle;
    c10::DeviceGuard current(device_);
    py::gil_scoped_acquire gil;
    if (stream.reader().cast<uint64_t>() != stream.native) fail(c10::str("halyard: PyTorch could not launch the earlier work on ", device_));
    return stream.handle;
  }

  std::shared_ptr<Mark> mark() { return std::make_shared<Mark>(handle_, stream()); }

  // Returns a stream that is never captured.
  c10::Stream spareStream() {
    std::call_once(spareTaken_, [&] { spare_ = pooledStream(device_); });
    return *spare_;
  }

  void close() {
    std::lock_guard lock(mutex_);
    for (auto [_, stream] : streams_) halyard_stream_close(stream.handle);
    halyard_device_close(handle_);
  }

 private:
  struct Wrapped {
    halyard_stream handle;
    uint64_t native;
    py::handle reader;  // Python keeps it for good
  };

  static std::string backendOf(c10::Device device) {
    if (device.is_cpu()) return "host";
    py::gil_scoped_acquire gil;
    auto [backend, whyNone] = helpers.backendOf(device).cast<std::pair<std::string, std::string>>();
    if (backend.empty()) fail(c10::str("halyard: a tensor is on ", device, ": ", whyNone));
    return backend;
  }

  Wrapped wrapCurrent() {
    c10::StreamId id = currentStream(device_).id();
    std::unique_lock lock(mutex_);
    if (auto known = streams_.find(id); known != streams_.end()) return known->second;
    lock.unlock();
    Wrapped stream{};
    {
      py::gil_scoped_acquire gil;
      py::object reader = helpers.streamReader(device_, id);
      stream.reader = reader, stream.native = reader().cast<uint64_t>();
    }
    check(halyard_stream_wrap(handle_, stream.native, &stream.handle));
    lock.lock();
    auto [place, isNew] = streams_.emplace(id, stream);
    if (!isNew) halyard_stream_close(stream.handle);
    return place->second;
  }

  const c10::Device device_;
  halyard_device handle_ = 0;
  bool hasGraphs_ = false;
  std::mutex mutex_;
  std::unordered_map<c10::StreamId, Wrapped> streams_;
  std::once_flag spareTaken_;
  std::optional<c10::Stream> spare_;
};

// Reports whether the accelerator's current stream is being captured into a graph.
inline bool isCapturing(c10::Device device) {
  if (currentStream(device).id() == 0) return false;  // the default stream cannot be
  OpenDevice* observer = OpenDevice::observer(device);
  if (!observer) return false;
  if (!observer->hasGraphs()) {  // the vendor may have them all the same
    c10::DeviceGuard current(device);
    py::gil_scoped_acquire gil;
    return helpers.isCapturing(device).cast<bool>();
  }
  uint32_t captured = 0;
  check(halyard_stream_is_captured(observer->stream(), &captured));
  return captured;
}

inline c10::Device currentAccelerator() { return {*at::accelerator::getAccelerator(true), at::accelerator::getDeviceIndex()}; }

// Is isCapturing for a call that may not use the accelerator, and so must not make a context on it.
inline bool isCurrentAcceleratorCapturing() {
  static std::atomic<bool> tellsOfContexts = true;
  c10::Device device = currentAccelerator();
  try {
    if (tellsOfContexts && !at::globalContext().getAcceleratorHooksInterface(device.type()).hasPrimaryContext(device.index())) return false;
  } catch (const c10::Error&) {
    tellsOfContexts = false;
  }
  return isCapturing(device);
}

[[noreturn]] inline void refuseCapture(const char* title, std::string_view reason) {
  C10_THROW_ERROR(Error, c10::str(title, " cannot be captured into a graph: ", reason, "; the capture is still valid"));
}

// Returns the values that an accelerator's tensor has after the current stream's work.
inline at::Tensor download(const at::Tensor& tensor) {
  OpenDevice* observer = OpenDevice::observer(tensor.device());
  if (!observer) return dense(tensor.cpu());
  at::Tensor source = dense(tensor), values = at::empty(tensor.sizes(), tensor.options().device(at::kCPU));
  check(observer->mark()->wait(kForever));
  if (values.numel() > 0) check(halyard_copy(observer->handle(), spanOf(values), spanOf(source), 0));
  return values;
}

// Fills an accelerator's tensor later, from any thread, behind the work that the current stream has now.
class Upload {
 public:
  explicit Upload(const at::Tensor& tensor)
      : tensor_(tensor), stream_(currentStream(tensor.device())), observer_(OpenDevice::observer(tensor.device())) {
    if (!observer_) return;
    room_ = roomFor(tensor);
    ready_ = observer_->mark();
    if (room_.is_same(tensor)) return;
    stream_ = observer_->spareStream();
    c10::StreamGuard current(stream_);
    observer_->stream();  // wrapping it is not for a background thread
  }

  void run(const at::Tensor& values) const {
    if (observer_) {
      check(ready_->wait(kForever));
      if (values.numel() > 0) check(halyard_copy(observer_->handle(), spanOf(room_), spanOf(values), 0));
      if (room_.is_same(tensor_)) return;
    }
    c10::StreamGuard current(stream_);
    tensor_.copy_(observer_ ? room_ : values);
    if (observer_) check(observer_->mark()->wait(kForever));
  }

 private:
  at::Tensor tensor_, room_;
  c10::Stream stream_;
  OpenDevice* observer_;
  std::shared_ptr<Mark> ready_;
};

}  // namespace halyard
