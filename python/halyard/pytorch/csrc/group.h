// A process group's communicators: which one serves a tensor, and how an operation runs there.
#pragma once

#include "accelerator.h"
#include "monitored_barrier.h"

namespace halyard {

// Ranks do not come to a set-up together, as they do to the collectives that a short timeout is meant for.
inline int64_t setUpTimeout(Milliseconds timeout) { return (timeout + Milliseconds(1000)).count(); }

// This process as a rank of a job, on the CPU.
class Job {
 public:
  Job(uint32_t rank, uint32_t ranks, const std::string& name, const std::string& address, const std::string& secret,
      const std::string& transport, Milliseconds timeout) {
    halyard_job_options options{.size = sizeof options, .rank = rank, .ranks = ranks, .name = name.c_str(), .address = address.c_str(),
                                .secret = secret.c_str(), .backend = "host", .device = "0", .transport = transport.c_str(), .no_launcher = 1};
    check(halyard_job_join(&options, setUpTimeout(timeout), &handle_));
    check(halyard_job_describe(handle_, &info));
  }

  ~Job() { close(); }

  bool isOpen() const { return isOpen_; }

  halyard_status close() {
    isOpen_ = false;
    return halyard_job_close(handle_);
  }

  halyard_job_info info{.size = sizeof info};

 private:
  halyard_job handle_ = 0;
  std::atomic<bool> isOpen_ = true;
};

struct Settings {
  Milliseconds timeout;
  bool hasAccelerator;
  bool blockingWait;
};

// An operation, less what it does.
struct Call {
  Label label;
  const Tensors& inputs;
  const Tensors& outputs;
  Milliseconds timeout;  // negative for the group's
  bool isAsync;
};

// CPU tensors, barriers and messages take the host communicator, and an accelerator's tensors the
// device communicator, which the first collective on them forms. Where only some ranks have an
// accelerator, a rank cannot tell where the others' tensors lie, so all tensors take that one.
class Group {
 public:
  // The whole job, which closes with it.
  Group(std::shared_ptr<Job> job, Settings settings) : job_(std::move(job)), group_(job_->info.group), host_(job_->info.comm), settings_(settings) {
    start();
  }

  // Some ranks of the parent, which alone make the call.
  Group(halyard_group parent, const std::string& name, const std::vector<uint32_t>& ranks, Settings settings) : settings_(settings) {
    check(halyard_group_form(parent, name.c_str(), ranks.data(), ranks.size(), setUpTimeout(settings.timeout), &group_));
    try {
      check(halyard_device_open("host", "0", &cpu_));
      check(halyard_comm_create(group_, cpu_, setUpTimeout(settings.timeout), &host_));
      start();
    } catch (...) {
      closeHandles();
      throw;
    }
  }

  // Makes a group that is closed before the interpreter ends.
  template <class... Arguments>
  static std::shared_ptr<Group> make(Arguments&&... arguments) {
    WithoutGIL unlocked;
    DeviceCommunicator::closeUnused();
    auto group = std::make_shared<Group>(std::forward<Arguments>(arguments)...);
    py::gil_scoped_acquire gil;
    std::erase_if(open(), [](const auto& other) { return other.expired(); });
    open().push_back(group);
    raiseInterrupt();  // the set-up may have succeeded all the same
    return group;
  }

  static void closeAll(Milliseconds patience) {
    auto groups = std::exchange(open(), {});
    std::ranges::reverse(groups);
    for (const auto& each : groups) {
      if (auto group = each.lock()) group->close(patience);
    }
    WithoutGIL unlocked;
    DeviceCommunicator::closeUnused();
  }

  std::shared_ptr<Group> split(const std::string& name, const std::vector<uint32_t>& ranks, Milliseconds timeout) const {
    checkUsable();
    return make(group_, name, ranks, Settings{timeout, settings_.hasAccelerator, settings_.blockingWait});
  }

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool isClosed() const { return isClosed_; }
  uint64_t collectives() const { return collectives_; }
  Milliseconds timeoutOr(Milliseconds given) const { return given.count() >= 0 ? given : timeout_.load(); }
  void setTimeout(Milliseconds timeout) { timeout_ = timeout; }

  // Calls operation with a lane, the inputs and the outputs. Returns no work for a call that is not
  // asynchronous: it is done, or ordered on the current stream.
  template <class Operation>
  c10::intrusive_ptr<c10d::Work> submit(const Call& call, Operation operation) {
    checkUsable();
    const Tensors& tensors = call.inputs.empty() ? call.outputs : call.inputs;
    c10::Device device = tensors.empty() ? at::kCPU : tensors[0].device();
    bool isCaptured = checkCapture(device);
    if (isCaptured) requireCapturable(call.label, tensors);
    collectives_++;
    Lane lane{tensors.empty() ? host_ : commFor(device), nullptr, timeoutOr(call.timeout), rank_, size_};
    if (isCaptured) return capture(call, lane, std::move(operation));
    if (!device.is_cpu()) return submitOnStream(call, lane, std::move(operation));
    // Calls on a stream are issued at once, and would overtake one that waits in the queue.
    bool mayWait = call.isAsync && (lane.comm == host_ || !settings_.hasAccelerator);
    bool isProfiled = at::hasCallbacks();  // which takes a work
    if (!call.isAsync && !isProfiled && queue_->runIfIdle([&] { sharingFailure([&] { operation(lane, call.inputs, call.outputs); }); })) return nullptr;
    auto operands = Operands::of(call.inputs, call.outputs);
    auto work = c10::make_intrusive<QueuedWork>(rank_, call.label, operands, queue_, lane.comm);
    queue_->push({work, [this, operation = std::move(operation), operands = std::move(operands), lane] {
      sharingFailure([&] { operation(lane, operands.inputs, operands.outputs); });
    }});
    if (!mayWait) work->wait(kNoTimeout);
    return call.isAsync ? work : nullptr;
  }

  c10::intrusive_ptr<c10d::Work> post(Label label, const Tensors& tensors, int peer, int tag) {
    checkUsable();
    if (checkCapture(tensors[0].device())) refuseCapture(label.title, "sends and receives pass through the host");
    return Message::post(messages_, host_, rank_, label, tensors, peer, tag, timeout_.load());
  }

  void monitoredBarrier(Milliseconds timeout, bool namesAll) {
    checkUsable();
    if (checkCapture(at::kCPU)) refuseCapture("halyard:monitored_barrier", kBarrierIsOnHost);
    sharingFailure([&] { MonitoredBarrier{host_, messages_, rank_, size_, timeoutOr(timeout), timeout_, namesAll}.run(); });
  }

  // Returns a tensor in a window, on which collectives work in place. It is collective.
  at::Tensor allocate(int64_t count, at::TensorOptions options) {
    checkUsable();
    c10::Device device = options.device();
    if (!device.is_cpu() && !device.has_index()) device = currentAccelerator();
    if (checkCapture(device)) refuseCapture("halyard:allocate_tensor", "a window is set up by the host, so allocate it beforehand");
    halyard_comm comm = commFor(device);
    if (count == 0 || halyard_comm_supports(comm, "window_register") != HALYARD_OK || (comm != host_ && !isAllAccelerators())) {
      return at::empty({count}, options);
    }
    auto memory = std::make_shared<WindowMemory>();
    memory->comm = comm;
    inTurn([=, this] {
      halyard_buffer_info info{.size = sizeof info};
      check(halyard_comm_alloc(comm, count * options.dtype().itemsize(), &memory->buffer));
      check(halyard_buffer_describe(memory->buffer, &info));
      memory->address = reinterpret_cast<void*>(device.is_cpu() ? info.host_address : info.device_address);
      check(halyard_window_register(comm, {memory->buffer, 0, info.length}, 0, timeout_.load().count(), &memory->window));
    });
    return at::from_blob(memory->address, {count}, [memory](void*) {}, options.device(device), device);
  }

  bool hasFailed() const { return halyard_comm_check(host_) != HALYARD_OK || (deviceComm_ && halyard_comm_check(deviceComm_) != HALYARD_OK); }

  void abort(const char* reason) {
    halyard_comm_abort(host_, rank_, reason);
    if (deviceComm_) halyard_comm_abort(deviceComm_, rank_, reason);
  }

  bool awaitIdle(Milliseconds timeout) { return hasForked || queue_->awaitIdle(timeout); }

  // Gives the work in flight that long, and aborts what is left. With no limit, sends get the group's timeout as collectives do.
  void close(Milliseconds patience) {
    if (hasForked) return;
    if (queue_->isRunningHere()) return abort("was interrupted");  // the rest is left to the next close
    WithoutGIL unlocked;
    auto deadline = Clock::now() + timeoutOr(patience);
    if (!awaitIdle(patience)) abort("has ended its process group with a collective in flight");
    if (!messages_->awaitSends(deadline)) abort("has ended its process group with a send in flight");
    std::lock_guard lock(closing_);
    if (isClosed_.exchange(true)) return;
    queue_->awaitIdle(kForever);
    queue_->close();
    closeHandles();
    messages_->sweep();  // the close has ended them all
    Leftovers::release();
  }

 private:
  static constexpr const char* kBarrierIsOnHost = "a barrier makes the host wait, and not the stream";

  struct WindowMemory {
    halyard_comm comm = 0;
    halyard_buffer buffer = 0;
    halyard_window window = 0;
    void* address = nullptr;

    // A collective that is running may hold all windows, for as long as it waits for a rank. A graph
    // holds its own for as long as it lives, so the end of the process does not wait for that.
    ~WindowMemory() {
      if (hasForked) return;
      auto close = [window = window, buffer = buffer] {
        while (halyard_window_close(window) == HALYARD_ERROR_BUSY) {}
        halyard_buffer_close(buffer);
      };
      isInGraph(comm) ? std::thread(close).detach() : Threads::start(close);
    }
  };

  // The GIL guards it.
  static std::vector<std::weak_ptr<Group>>& open() {
    static auto* groups = new std::vector<std::weak_ptr<Group>>;
    return *groups;
  }

  bool isAllAccelerators() const { return accelerators_ == size_; }

  // Has the communicators fail together, since a rank may be waiting in either.
  void shareFailure() const {
    if (!deviceComm_) return;
    for (auto [failed, other] : {std::pair(host_, deviceComm_.load()), std::pair(deviceComm_.load(), host_)}) {
      if (halyard_comm_check(failed) != HALYARD_OK) halyard_comm_abort(other, halyard_last_error_rank(), std::string(halyard_last_error()).c_str());
    }
  }

  template <class Step>
  std::invoke_result_t<Step> sharingFailure(Step&& step) const {
    try {
      return step();
    } catch (...) {
      shareFailure();
      throw;
    }
  }

  void start() {
    halyard_group_info info{.size = sizeof info};
    check(halyard_group_describe(group_, &info));
    rank_ = info.rank, size_ = info.ranks;
    accelerators_ = settings_.hasAccelerator;
    halyard_span count = halyard_host_span(&accelerators_, sizeof accelerators_);
    check(halyard_all_reduce(host_, count, count, HALYARD_INT32, HALYARD_SUM, 0, setUpTimeout(settings_.timeout)));
  }

  void checkUsable() const {
    if (isClosed_) fail("halyard: the process group has been destroyed");
    if (hasForked) fail("halyard: a process group cannot be used in a process that was forked from its own; start workers with spawn");
    if (queue_->isRunningHere()) fail(kInterrupted);
    shareFailure();
  }

  // Reports whether a call with tensors on that device comes within a capture. If not, it is a time to release tensors.
  bool checkCapture(c10::Device device) const {
    if (!settings_.hasAccelerator && device.is_cpu()) return false;
    if (device.is_cpu() ? isCurrentAcceleratorCapturing() : isCapturing(device)) return true;
    Leftovers::release();
    return false;
  }

  void requireCapturable(Label label, const Tensors& tensors) const {
    if (tensors.empty()) refuseCapture(label.title, kBarrierIsOnHost);
    if (tensors[0].is_cpu()) refuseCapture(label.title, "CPU tensors are not part of the stream");
    if (tensors[0].is_sparse()) refuseCapture(label.title, "the host must read the sizes of sparse tensors");
    if (!isAllAccelerators()) refuseCapture(label.title, "the group has CPU ranks, whose data the host carries");
    if (!deviceComm_) refuseCapture(label.title, "a group's first collective sets up its library, whose threads would invalidate the capture; make one beforehand");
  }

  template <class Step>
  void inTurn(Step step) {
    WithoutGIL unlocked;
    auto work = c10::make_intrusive<QueuedWork>(rank_, Label{c10d::OpType::UNKNOWN, "halyard:set_up"}, Operands(), queue_, host_);
    queue_->push({work, std::move(step)});
    work->wait(kNoTimeout);
    raiseInterrupt();  // the set-up may have succeeded all the same
  }

  halyard_comm commFor(c10::Device device) {
    if (device.is_cpu() && (accelerators_ == 0 || isAllAccelerators())) return host_;
    TORCH_CHECK(device.is_cpu() || settings_.hasAccelerator, "halyard: a tensor is on ", device, ", but HALYARD_BACKEND makes this a CPU rank");
    if (!deviceComm_) formDeviceCommunicator(device.is_cpu() && settings_.hasAccelerator ? currentAccelerator() : device);
    TORCH_CHECK(device.is_cpu() || device == device_->device(), "halyard: a tensor is on ", device, ", but this rank serves the group from ",
                      device_->device(), "; set the rank's device before its first collective");
    return deviceComm_;
  }

  void formDeviceCommunicator(c10::Device device) {
    inTurn([=, this] {
      if (deviceComm_) return;
      // An empty split tells at once of a rank whose tensor is on the CPU.
      halyard_comm none;
      if (halyard_status status = halyard_comm_split(host_, -1, 0, timeout_.load().count(), &none); status == HALYARD_ERROR_ABORTED) {
        fail(c10::str("halyard: ", halyard_last_error(), "; a rank that has an accelerator and takes part with CPU tensors needs HALYARD_BACKEND=host"));
      } else {
        check(status);
      }
      device_ = std::make_shared<DeviceCommunicator>(group_, device, timeout_);
      deviceComm_ = device_->comm();
    });
  }

  // The queue waits for the device, and keeps the tensors alive until then.
  template <class Operation>
  c10::intrusive_ptr<c10d::Work> submitOnStream(const Call& call, Lane lane, Operation operation) {
    auto operands = Operands::of(call.inputs, call.outputs);
    auto queued = sharingFailure([&] {
      return device_->enqueue(lane, call.isAsync, [&](const Lane& onStream) { operation(onStream, operands.inputs, operands.outputs); });
    });
    auto work = c10::make_intrusive<StreamWork>(device_->device(), queued.branch, settings_.blockingWait, rank_, call.label,
                                                call.isAsync ? operands : Operands{.inputs = operands.inputs}, queue_, lane.comm);
    queue_->push({work, [this, queued, lane, keptAlive = std::any(std::pair(std::move(operation), std::move(operands)))]() mutable {
      sharingFailure([&] { device_->await(queued, lane.timeout, std::exchange(keptAlive, {})); });
    }});
    if (call.isAsync) return work;
    work->wait(kNoTimeout);
    return nullptr;
  }

  // Nothing runs yet, so the queue has no part in it.
  template <class Operation>
  c10::intrusive_ptr<c10d::Work> capture(const Call& call, Lane lane, Operation operation) {
    if (!device_->hasGraphs()) refuseCapture(call.label.title, "Halyard's backend for this device has no graphs");
    if (halyard_comm_supports(lane.comm, "graphs") == HALYARD_ERROR_NOT_SUPPORTED) refuseCapture(call.label.title, halyard_last_error());
    auto branch = sharingFailure([&] {
      return device_->capture(lane, call.isAsync, [&](const Lane& onStream) { operation(onStream, call.inputs, call.outputs); });
    });
    if (!branch) return nullptr;
    return c10::make_intrusive<CapturedWork>(rank_, call.label, Operands::of(call.inputs, call.outputs), *branch, std::move(operation));
  }

  void closeHandles() {
    DeviceCommunicator::closeUnused(device_);
    auto close = [&] { return job_ ? job_->close() : halyard_comm_close(host_); };
    if (close() == HALYARD_ERROR_BUSY) {  // another thread has posted a send meanwhile
      abort("has ended its process group with a send in flight");
      close();
    }
    if (job_) return;
    halyard_device_close(cpu_);
    halyard_group_close(group_);
  }

  const std::shared_ptr<Job> job_;
  halyard_group group_ = 0;
  halyard_device cpu_ = 0;
  halyard_comm host_ = 0;
  const Settings settings_;
  std::atomic<Milliseconds> timeout_{settings_.timeout};
  int rank_ = 0, size_ = 0;
  int32_t accelerators_ = 0;  // how many ranks have one
  std::atomic<uint64_t> collectives_ = 0;

  // device_ is set in the queue's turn, and then deviceComm_.
  std::shared_ptr<DeviceCommunicator> device_;
  std::atomic<halyard_comm> deviceComm_ = 0;

  const std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  const std::shared_ptr<Messages> messages_ = std::make_shared<Messages>();
  std::mutex closing_;
  std::atomic<bool> isClosed_ = false;
};

}  // namespace halyard
