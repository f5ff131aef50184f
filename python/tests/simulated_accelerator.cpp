// A simulator as a PyTorch accelerator, plugged in as vendors do. Dense copies within the device are queued on the
// current stream; everything else waits for that stream and runs on the CPU. On Huawei's it has torch_npu's habits:
// work waits in a queue on the host until someone asks for a stream's handle, and a tensor may be tiled.
#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <dlfcn.h>
#include <torch/library.h>
#include <torch/version.h>
#include <unistd.h>

namespace {

constexpr auto kType = c10::DeviceType::PrivateUse1;
void* driver;
void* context;
void* streams[12];  // the default one, the user's second, one to wait for events on, and the pools'
void* idleEvent;
thread_local bool isCapturing;
thread_local c10::StreamId current = 0;
int ordinal;
std::atomic<int> allocations, recordedUses, highPriorityStreams;

enum Dialect { kCUDA, kHIP, kACL } dialect;
using Names = std::array<const char*, 3>;  // of one call, by dialect
constexpr Names kWaitEvent{"cuStreamWaitEvent", "hipStreamWaitEvent", "aclrtStreamWaitEvent"},
    kExchangeMode{"cuThreadExchangeStreamCaptureMode", "hipThreadExchangeStreamCaptureMode", "aclmdlRICaptureThreadExchangeMode"};

std::mutex hostMutex;  // guards those two
std::vector<std::function<void()>> unlaunched;
std::unordered_set<const void*> tiled;  // such a storage holds its bytes in reverse

template <class... Arguments>
int tryCall(Names names, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, names[dialect]))(arguments...);
}

void bind() { TORCH_CHECK(dialect == kCUDA ? !tryCall({"cuCtxSetCurrent"}, context) : !tryCall({"", "hipSetDevice", "aclrtSetDevice"}, ordinal)); }

// A function ignores the arguments that only another dialect's has.
template <class... Arguments>
void call(Names names, Arguments... arguments) {
  bind();
  int status = tryCall(names, arguments...);
  TORCH_CHECK(status == 0, names[dialect], " gives ", status);
}

template <class... Arguments>
void launch(Names names, Arguments... arguments) {
  if (dialect != kACL) return call(names, arguments...);
  std::lock_guard lock(hostMutex);
  unlaunched.push_back([=] { call(names, arguments...); });
}

void* handleOf(c10::StreamId id) {
  std::lock_guard lock(hostMutex);
  for (auto& work : std::exchange(unlaunched, {})) work();
  return streams[id];
}

void synchronize(c10::StreamId id) { call({"cuStreamSynchronize", "hipStreamSynchronize", "aclrtSynchronizeStream"}, handleOf(id)); }

enum Direction { kToDevice = 1, kToHost, kWithinDevice };

void launchCopy(void* to, const void* from, size_t size, Direction direction) {
  if (dialect == kCUDA) launch({"cuMemcpyAsync"}, to, from, size, streams[current]);
  if (dialect == kHIP) launch({"", "hipMemcpyAsync"}, to, from, size, direction, streams[current]);
  if (dialect == kACL) launch({"", "", "aclrtMemcpyAsync"}, to, size, from, size, direction, streams[current]);
}

void createEvent(void** event) { call({"cuEventCreate", "hipEventCreateWithFlags", "aclrtCreateEventExWithFlag"}, event, int{dialect == kACL}); }

bool isTiled(const at::Tensor& tensor) {
  std::lock_guard lock(hostMutex);
  return tiled.contains(tensor.storage().data());
}

c10::Device device() { return {kType, static_cast<c10::DeviceIndex>(ordinal)}; }
c10::Stream stream(c10::StreamId id) { return c10::Stream(c10::Stream::UNSAFE, device(), id); }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::Device exchangeDevice(c10::Device) const override { return device(); }
  c10::Device getDevice() const override { return device(); }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::DeviceIndex deviceCount() const noexcept override { return 8; }
  c10::Stream getStream(c10::Device) const override { return stream(current); }
  c10::Stream getNewStream(c10::Device, int) const override { return stream(1); }
  c10::Stream getStreamFromGlobalPool(c10::Device, bool isHigh) const override { return stream(isHigh ? 4 + highPriorityStreams++ % 8 : 3); }
  void recordDataPtrOnStream(const c10::DataPtr&, const c10::Stream&) const override { recordedUses++; }
  c10::Stream exchangeStream(c10::Stream next) const override { return stream(std::exchange(current, next.id())); }
  void block(void* event, const c10::Stream& on) const override { launch(kWaitEvent, streams[on.id()], event, 0); }
  void synchronizeEvent(void* event) const override {
    launch(kWaitEvent, streams[2], event, 0);
    synchronize(2);
  }
  void record(void** event, const c10::Stream& on, c10::DeviceIndex, c10::EventFlag) const override {
    if (!*event) createEvent(event);
    launch({"cuEventRecord", "hipEventRecord", "aclrtRecordEvent"}, *event, streams[on.id()]);
  }
#if TORCH_VERSION_MINOR >= 14
  void* getStreamNativeHandle(const c10::Stream on) const override { return handleOf(on.id()); }
#endif
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

// It frees nothing, as a caching allocator does not. It allows for a capture on its own thread, but
// a release on another makes a call that invalidates it.
void release(void*) {
  if (!isCapturing && dialect != kACL) {
    bind();
    tryCall({"cuEventQuery", "hipEventQuery"}, idleEvent);
  }
  allocations--;
}

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    void* address;
    int mode = isCapturing ? 2 : 0;  // relaxed, or global
    call(kExchangeMode, &mode);
    call({"cuMemAlloc_v2", "hipMalloc", "aclrtMalloc"}, &address, std::max<size_t>(size, 1), 0);
    call(kExchangeMode, &mode);
    allocations++;
    return {address, address, release, device()};
  }
  void copy_data(void*, const void*, size_t) const override { TORCH_CHECK(false, "unused"); }
} allocator;

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};

void copyAndWait(void* to, const void* from, size_t size, Direction direction) {
  launchCopy(to, from, size, direction);
  synchronize(current);
}

// Returns the tensor's view of a copy of its whole storage.
at::Tensor mirror(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  at::Tensor bytes = at::empty({static_cast<int64_t>(tensor.storage().nbytes())}, at::kByte);
  copyAndWait(bytes.data_ptr(), tensor.storage().data(), bytes.numel(), kToHost);
  if (isTiled(tensor)) bytes = bytes.flip(0);
  return at::empty({0}, tensor.scalar_type()).set_(bytes.storage(), tensor.storage_offset(), tensor.sizes(), tensor.strides());
}

at::Tensor copyFrom(const at::Tensor& from, const at::Tensor& to, bool) {
  if (from.numel() == 0) return to;
  if (from.device() == to.device() && from.is_contiguous() && to.is_contiguous() && from.dtype() == to.dtype() && from.sizes() == to.sizes() &&
      !isTiled(from) && !isTiled(to)) {
    launchCopy(to.data_ptr(), from.data_ptr(), to.nbytes(), kWithinDevice);
    return to;
  }
  at::Tensor result = mirror(to).copy_(mirror(from));
  if (to.is_cpu()) return to;
  auto* bytes = static_cast<char*>(result.storage().mutable_data());
  if (isTiled(to)) std::reverse(bytes, bytes + to.storage().nbytes());
  copyAndWait(to.storage().mutable_data(), bytes, to.storage().nbytes(), kToDevice);
  return to;
}

at::Tensor emptyStrided(c10::IntArrayRef sizes, c10::IntArrayRef strides, std::optional<at::ScalarType> type, std::optional<at::Layout>,
                        std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), type.value_or(at::kFloat));
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>,
                 std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), type.value_or(at::kFloat), format);
}

at::Tensor resizeAndCopy(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) to.set_data(at::empty(from.sizes(), to.options()));
  return copyFrom(from, to, false);
}

void onCPU(const c10::OperatorHandle& op, torch::jit::Stack* stack) { at::native::cpu_fallback(op, stack); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", emptyStrided);
  library.impl("_copy_from", copyFrom);
  library.impl("_copy_from_and_resize", resizeAndCopy);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
}

TORCH_LIBRARY(npu, library) {
  library.def("get_npu_format", [](const at::Tensor& tensor) -> int64_t { return isTiled(tensor) ? 29 : 2; });
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) { library.fallback(torch::CppFunction::makeFromBoxedFunction<onCPU>()); }

}  // namespace

extern "C" {

void start(const char* library, Dialect spoken, int index) {
  driver = dlopen(library, RTLD_NOW);
  dialect = spoken, ordinal = index;
  TORCH_CHECK(!tryCall({"cuInit", "hipInit", "aclInit"}, nullptr));
  TORCH_CHECK(dialect != kCUDA || !tryCall({"cuDevicePrimaryCtxRetain"}, &context, ordinal));
  for (auto& made : streams) call({"cuStreamCreate", "hipStreamCreateWithFlags", "aclrtCreateStream"}, &made, 1);
  createEvent(&idleEvent);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  c10::SetAllocator(kType, &allocator);
}

void* stream_handle(int id) { return handleOf(id); }

void tile(void* address) {
  std::lock_guard lock(hostMutex);
  tiled.insert(address);
}

int live_allocations() { return allocations; }

int recorded_uses() { return recordedUses; }

void begin_capture() {
  call({"cuStreamBeginCapture_v2", "hipStreamBeginCapture"}, streams[current], 0);  // in global mode
  isCapturing = true;
}

// Returns null if the capture has been invalidated, or has an unjoined stream.
void* end_capture() {
  void *graph, *executable;
  isCapturing = false;
  try {
    call({"cuStreamEndCapture", "hipStreamEndCapture"}, streams[current], &graph);
  } catch (const c10::Error& error) {
    fprintf(stderr, "%s\n", error.what_without_backtrace());
    return nullptr;
  }
  call({"cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"}, &executable, graph, 0ull);
  call({"cuGraphDestroy", "hipGraphDestroy"}, graph);
  return executable;
}

void replay(void* executable) { call({"cuGraphLaunch", "hipGraphLaunch"}, executable, streams[current]); }

void destroy_graph(void* executable) { call({"cuGraphExecDestroy", "hipGraphExecDestroy"}, executable); }

void delay_current_stream() {
  launch({"cuLaunchHostFunc", "hipLaunchHostFunc", "aclrtLaunchHostFunc"}, streams[current], +[](void*) { usleep(30'000); }, static_cast<void*>(nullptr));
}
}
