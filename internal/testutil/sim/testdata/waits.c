// Shows which calls wait for queued work, and which work waits for other work.
#include "check.h"

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *), cuMemHostAlloc(void **, size_t, unsigned),
	cuStreamCreate(void **, unsigned), cuStreamWaitValue64_v2(void *, void *, uint64_t, unsigned), cuStreamSynchronize(void *),
	cuModuleLoadData(void **, const char *),
	cuModuleGetFunction(void **, void *, const char *),
	cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);

enum { GRANULE = 64 << 20, LONG_ENOUGH = 20000 };

// A gate is a wait on a stream that only a store by the host ends.
static volatile uint64_t *gate;
static mcStream_t gated;

static mcStream_t stream(void) {
	mcStream_t made;
	OK(mcStreamCreateWithFlags(&made, mcStreamNonBlocking));
	return made;
}

static void start(void) {
	use(0);
	OK(mcMallocHost((void **)&gate, 16, 0));
	gate[0] = gate[1] = 0;
	gated = stream();
}

static void gate_close(void) { OK(mcStreamWaitValue64(gated, (void *)gate, *gate + 1, MC_STREAM_WAIT_VALUE_GEQ)); }

static void *use_device(void *passed) {
	use(0);
	OK(mcStreamDestroy(stream()));
	return *(volatile int *)passed = 1, NULL;
}

// open_when_held sees that the device is held, that another thread's call is too, and that another device is not.
static void *open_when_held(__attribute__((unused)) void *unused) {
	volatile int passed = 0;
	pthread_t other;
	void *memory;
	while (!*report("holders")) usleep(100);
	OK(pthread_create(&other, NULL, use_device, (void *)&passed));
	use(1);
	OK(mcMalloc(&memory, 8) ?: mcFree(memory));
	usleep(LONG_ENOUGH);
	IS(0, passed);
	++*gate;
	OK(pthread_join(other, NULL));
	return NULL;
}

static void *open_later(__attribute__((unused)) void *unused) { return usleep(LONG_ENOUGH), ++*gate, NULL; }

#define RETURNS_AFTER(opener, call) \
	do { \
		pthread_t thread; \
		uint64_t before = *gate; \
		OK(pthread_create(&thread, NULL, opener, NULL)); \
		OK(call); \
		IS(before + 1, *gate); \
		OK(pthread_join(thread, NULL)); \
	} while (0)

#define HOLDS_DEVICE(call) \
	gate_close(); \
	RETURNS_AFTER(open_when_held, call)

static void memory(void) {
	static char host[64];
	void *plain, *managed, *pinned, *mapped, *opened;
	mcMemGenericAllocationHandle physical;
	mcIpcMemHandle_t token;
	use(0);
	OK(mcMalloc(&plain, 8) ?: mcIpcGetMemHandle(&token, plain));
	pid_t child = spawn();
	if (child) {
		int status;
		IS(child, waitpid(child, &status, 0));
		OK(status);
		return;
	}
	start();
	gate_close(); // none of these waits
	OK(mcMallocManaged(&managed, 8, mcMemAttachGlobal) ?: mcMalloc(&plain, 8) ?: mcHostRegister(host, sizeof host, 3));
	OK(mcMemCreate(&physical, GRANULE, &(mcMemAllocationProp){mcMemAllocationTypePinned, 0, {mcMemLocationTypeDevice, 0}, NULL, {{0}}}, 0));
	OK(mcMemAddressReserve(&mapped, GRANULE, 0, NULL, 0) ?: mcMemMap(mapped, GRANULE, 0, physical, 0));
	OK(mcIpcOpenMemHandle(&opened, token, mcIpcMemLazyEnablePeerAccess));
	++*gate;
	HOLDS_DEVICE(mcFree(plain));
	HOLDS_DEVICE(mcFree(managed));
	HOLDS_DEVICE(mcMallocHost(&pinned, 8, 0));
	HOLDS_DEVICE(mcFreeHost(pinned));
	HOLDS_DEVICE(mcHostUnregister(host));
	HOLDS_DEVICE(mcMemSetAccess(mapped, GRANULE, &(mcMemAccessDesc){{mcMemLocationTypeDevice, 0}, mcMemAccessFlagsProtReadWrite}, 1));
	HOLDS_DEVICE(mcMemUnmap(mapped, GRANULE));
	HOLDS_DEVICE(mcIpcCloseMemHandle(opened));
}

static void start_cuda(void) {
	void *context;
	OK(cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, 0) ?: cuCtxSetCurrent(context));
	OK(cuMemHostAlloc((void **)&gate, 16, 0) ?: cuStreamCreate((void **)&gated, 1));
	gate[0] = gate[1] = 0;
}

static void gate_close_on_cuda(void) { OK(cuStreamWaitValue64_v2(gated, (void *)gate, *gate + 1, 0)); }

static void code(void) {
	void *module, *kernel;
	start_cuda();
	gate_close_on_cuda();
	RETURNS_AFTER(open_later, cuModuleLoadData(&module, ".version 8.0 .target sm_70 .address_size 64 .entry k() { ret; }"));
	OK(cuModuleGetFunction(&kernel, module, "k"));
	gate_close_on_cuda();
	RETURNS_AFTER(open_later, cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
	gate_close_on_cuda();
	OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

static void await_gate(void *entered) {
	*(volatile int *)entered = 1;
	while (!*gate) usleep(100);
}

static void host_functions(void) {
	volatile int first = 0, second = 0;
	start();
	OK(mcLaunchHostFunc(gated, await_gate, (void *)&first));
	while (!first) usleep(100);
	use(1);
	OK(mcLaunchHostFunc(NULL, await_gate, (void *)&second));
	usleep(LONG_ENOUGH);
	IS(0, second);
	*gate = 1;
	OK(mcStreamSynchronize(NULL));
	IS(1, second);
}

static void pageable(void) {
	static char host[1 << 17];
	void *device;
	start();
	OK(mcMalloc(&device, sizeof host));
	gate_close();
	RETURNS_AFTER(open_later, mcMemcpyAsync(host, device, 1, mcMemcpyDeviceToHost, gated));
	gate_close();
	RETURNS_AFTER(open_later, mcMemcpyAsync(device, host, sizeof host, mcMemcpyHostToDevice, gated));
}

// has_queues shows that the stream which is made that many after the gated one is the first to wait for it.
static void has_queues(int count) {
	start();
	gate_close();
	for (int i = 1; i <= count; i++) {
		mcStream_t other = stream();
		OK(mcStreamWriteValue64(other, (void *)(gate + 1), i, MC_STREAM_WRITE_VALUE_DEFAULT));
		if (i < count) OK(mcStreamSynchronize(other));
		if (i == count) RETURNS_AFTER(open_later, mcStreamSynchronize(other));
	}
}

static void eight_queues(void) { has_queues(8); }
static void one_queue(void) { has_queues(1); }

static void connections(void) {
	void *second, *third;
	has_queues(8); // the variable is CUDA's alone
	start_cuda();
	gate_close_on_cuda();
	OK(cuStreamCreate(&second, 1) ?: cuStreamCreate(&third, 1) ?: cuStreamSynchronize(second));
	RETURNS_AFTER(open_later, cuStreamSynchronize(third));
}

int main(int argc, char **argv) {
	alarm(60);
	CASE(memory) CASE(code) CASE(host_functions) CASE(pageable) CASE(eight_queues) CASE(one_queue) CASE(connections)
	return 2;
}
