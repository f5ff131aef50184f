// Shows that the simulators enforce their rules. Each case runs in a process of its own.
// The shared core is driven through MetaX's names, as we have a header for those.
#include "check.h"

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuDevicePrimaryCtxRelease_v2(int), cuCtxSetCurrent(void *),
	cuMemAlloc(void), cuMemAlloc_v2(char **, size_t), cuMemcpyAsync(void *, void *, size_t, void *),
	cuStreamSynchronize(void *), cuDeviceGetCount(int *), cuDeviceGetPCIBusId(char *, int, int),
	cuModuleLoadData(void **, const char *), cuModuleGetFunction(void **, void *, const char *),
	cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);

enum { GRANULE = 64 << 20, PAGE = 64 << 10 };
static const mcMemAllocationHandleType FD = mcMemHandleTypePosixFileDescriptor;
typedef mcMemGenericAllocationHandle handle;

static int fill(void *address, int value) { return mcMemsetAsync(address, value, 8, NULL) ?: mcStreamSynchronize(NULL); }

static int poke(void *address, char value) { return mcMemcpyAsync(address, &value, 1, mcMemcpyHostToDevice, NULL) ?: mcStreamSynchronize(NULL); }

static int peek(void *address) {
	unsigned char value;
	OK(mcMemcpyAsync(&value, address, 1, mcMemcpyDeviceToHost, NULL));
	OK(mcStreamSynchronize(NULL));
	return value;
}

static handle create(int device) {
	handle memory;
	mcMemAllocationProp properties = {mcMemAllocationTypePinned, FD, {mcMemLocationTypeDevice, device}, NULL, {{0}}};
	OK(mcMemCreate(&memory, GRANULE, &properties, 0));
	return memory;
}

static char *map(handle memory, int device) {
	void *address;
	OK(mcMemAddressReserve(&address, GRANULE, 0, NULL, 0));
	OK(mcMemMap(address, GRANULE, 0, memory, 0));
	OK(mcMemSetAccess(address, GRANULE, &(mcMemAccessDesc){{mcMemLocationTypeDevice, device}, mcMemAccessFlagsProtReadWrite}, 1));
	return address;
}

static handle team(void) {
	handle object;
	OK(mcMulticastCreate(&object, &(mcMulticastObjectProp){.size = GRANULE, .handleTypes = FD, .numDevices = 2}));
	return object;
}

static int status_of(pid_t child) {
	int status;
	IS(child, waitpid(child, &status, 0));
	return status;
}

static void *allocate(void *out) { return (void *)(long)mcMalloc(out, 8); }

static void contexts(void) {
	void *memory, *code, *context;
	mcStream_t stream;
	IS(3, mcSetDevice(0));
	use(0);
	pthread_t thread;
	OK(pthread_create(&thread, NULL, allocate, &memory));
	OK(pthread_join(thread, &code));
	IS(201, code);
	OK(mcMalloc(&memory, 8));
	OK(mcStreamCreateWithFlags(&stream, mcStreamNonBlocking));
	use(1);
	IS(400, mcStreamSynchronize(stream));
	IS(201, mcFree(memory));
	IS(201, mcGetLastError());
	OK(mcGetLastError());

	OK(cuInit(0));
	OK(cuDevicePrimaryCtxRetain(&context, 0));
	IS(201, cuStreamSynchronize(NULL));
	OK(cuCtxSetCurrent(context));
	OK(cuStreamSynchronize((void *)1));
	OK(cuDevicePrimaryCtxRelease_v2(0));
	IS(709, cuStreamSynchronize(NULL));
	IS(201, cuDevicePrimaryCtxRelease_v2(0));
	IS(801, cuMemAlloc());
}

static void memory(void) {
	void *address, *other;
	use(0);
	IS(1, mcMalloc(&address, 0));
	IS(2, mcMalloc(&address, (size_t)1 << 50));
	IS(1, mcMallocManaged(&address, 8, 1));
	OK(mcMalloc(&address, 4 * PAGE));
	pid_t child = spawn();
	if (!child) _exit(*(volatile char *)address);
	IS(SIGSEGV, WTERMSIG(status_of(child)));
	IS(0xA5, peek(address));
	IS(21, mcMemcpyAsync(address, &other, 8, mcMemcpyDeviceToHost, NULL));

	int fd;
	uint64_t offset;
	OK(fill((char *)address + PAGE, 3));
	IS(1, mcMemGetHandleForAddressRangeExt(&fd, address, 8, FD, 0, &offset));
	OK(mcMemGetHandleForAddressRangeExt(&fd, (char *)address + PAGE, PAGE, FD, 0, &offset));
	IS(PAGE, offset);
	IS(3, *(char *)mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, offset));
	IS(1, live("descriptor"));
	OK(close(fd));
	IS(0, live("descriptor"));

	use(1);
	OK(mcDeviceEnablePeerAccess(0, 0));
	IS(704, mcDeviceEnablePeerAccess(0, 0));
	OK(fill(address, 1));
	use(2);
	IS(700, fill(address, 1));
	IS(700, mcMalloc(&other, 8));
}

static void registration(void) {
	static char host[64];
	void *address;
	use(0);
	OK(mcHostRegister(host, 32, 3));
	IS(712, mcHostRegister(host + 31, 2, 3));
	OK(mcHostRegister(host + 32, 32, 3));
	OK(mcHostGetDevicePointer(&address, host + 8, 0));
	IS(0, address == host + 8);
	OK(fill(address, 9));
	IS(9, host[8]);
	IS(1, mcHostUnregister(host + 1));
	OK(mcHostUnregister(host));
	IS(713, mcHostUnregister(host));
	IS(1, live("registration"));
}

static void call_driver(void *code) { *(int *)code = mcStreamSynchronize(NULL); }

static void *open_once_held(void *flag) {
	while (!*report("holders")) usleep(100);
	return *(uint64_t *)flag = 2, NULL;
}

static void streams(void) {
	uint64_t *flag;
	void *freed;
	mcStream_t first, second;
	mcEvent_t event;
	int code = 0, skipped = -1;
	use(0);
	OK(mcMallocHost((void **)&flag, 8, 0));
	OK(mcMalloc(&freed, 8));
	OK(mcStreamCreateWithFlags(&first, mcStreamNonBlocking));
	OK(mcStreamCreateWithFlags(&second, mcStreamNonBlocking));
	OK(mcEventCreate(&event));
	*flag = 0;
	IS(1, mcStreamWaitValue64(first, flag, 1, 0));
	OK(mcStreamWaitValue64(first, flag, 1, MC_STREAM_WAIT_VALUE_GEQ));
	OK(mcEventRecord(event, first));
	OK(mcStreamWaitEvent(second, event, 0));
	OK(mcLaunchHostFunc(second, call_driver, &code));
	usleep(20000);
	IS(600, mcEventQuery(event));
	IS(0, code);
	OK(mcStreamWriteValue64(NULL, flag, 1, MC_STREAM_WRITE_VALUE_DEFAULT));
	OK(mcStreamSynchronize(second));
	IS(800, code);

	OK(mcStreamWaitValue64(first, flag, 2, MC_STREAM_WAIT_VALUE_GEQ));
	OK(mcMemsetAsync(freed, 0, 8, first));
	OK(mcLaunchHostFunc(first, call_driver, &skipped));
	pthread_t opener;
	OK(pthread_create(&opener, NULL, open_once_held, flag));
	IS(700, mcFree(freed));
	IS(700, mcStreamSynchronize(first));
	usleep(20000);
	IS(-1, skipped);
}

static void vmm(void) {
	void *pair;
	use(0);
	handle memory = create(0), retained;
	OK(mcMemAddressReserve(&pair, 2 * GRANULE, 0, NULL, 0));
	IS(1, mcMemMap(pair, GRANULE / 2, 0, memory, 0));
	OK(mcMemMap(pair, GRANULE, 0, memory, 0));
	IS(1, mcMemMap(pair, GRANULE, 0, memory, 0));
	OK(mcMemMap((char *)pair + GRANULE, GRANULE, 0, memory, 0));
	OK(mcMemRelease(memory));
	IS(1, mcMemRelease(memory));
	OK(mcMemRetainAllocationHandle(&retained, (char *)pair + 5));
	IS(memory, retained);
	IS(1, mcMemUnmap(pair, 2 * GRANULE));
	IS(1, mcMemAddressFree(pair, 2 * GRANULE));
	IS(2, live("mapping"));
	OK(fill(map(memory, 0), 1));
	IS(700, fill(pair, 1));
}

// The child is forked before any stream exists, since threads do not survive a fork.
static void multicast(void) {
	int fd, bound[2];
	handle object;
	use(0);
	IS(1, mcMulticastCreate(&object, &(mcMulticastObjectProp){.size = GRANULE, .numDevices = 1}));
	object = team();
	OK(mcMemExportToShareableHandle(&fd, object, FD, 0));
	OK(pipe(bound));
	volatile int *adding = mmap(NULL, sizeof *adding, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = spawn();
	int device = !child;
	if (!child) {
		use(device);
		OK(mcMemImportFromShareableHandle(&object, (void *)(long)fd, FD));
		usleep(50000);
		*adding = 1;
	}
	OK(mcMulticastAddDevice(object, device));
	IS(1, mcMulticastAddDevice(object, device));
	handle memory = create(device);
	OK(mcMulticastBindMem(object, 0, memory, 0, GRANULE, 0));
	IS(1, *adding);
	char *own = map(memory, device), *everyone = map(object, device), byte = 0;
	if (!child) {
		IS(1, write(bound[1], &byte, 1));
		while (peek(own + PAGE) != 7) usleep(1000);
		exit(0);
	}
	OK(close(bound[1]));
	IS(1, read(bound[0], &byte, 1));
	OK(poke(everyone + PAGE, 7));
	OK(status_of(child));
	IS(7, peek(own + PAGE));
	IS(1, mcMulticastUnbind(object, 0, 0, GRANULE / 2));
	OK(mcMulticastUnbind(object, 0, 0, GRANULE));
	IS(0, live("binding"));
	OK(poke(everyone + PAGE, 8));
	IS(7, peek(own + PAGE));
}

static void slots(void) {
	use(0);
	handle memory = create(0), objects[] = {team(), team()};
	for (int i = 0; i < 4; i++) OK(mcMulticastAddDevice(objects[i / 2], i % 2));
	OK(mcMulticastBindMem(objects[0], 0, memory, 0, GRANULE, 0));
	IS(2, mcMulticastBindMem(objects[1], 0, memory, 0, GRANULE, 0));
	OK(mcMulticastUnbind(objects[0], 0, 0, GRANULE));
	OK(mcMemRelease(objects[0]));
	OK(mcMulticastBindMem(objects[1], 0, memory, 0, GRANULE, 0));
}

static void ipc(void) {
	void *address, *opened;
	mcIpcMemHandle_t token;
	use(0);
	IS(1, mcIpcGetMemHandle(&token, map(create(0), 0)));
	OK(mcMalloc(&address, 64));
	OK(mcIpcGetMemHandle(&token, (char *)address + 16));
	IS(201, mcIpcOpenMemHandle(&opened, token, mcIpcMemLazyEnablePeerAccess));
	pid_t child = spawn();
	if (!child) {
		use(1);
		OK(mcIpcOpenMemHandle(&opened, token, mcIpcMemLazyEnablePeerAccess));
		exit(fill(opened, 4));
	}
	OK(status_of(child));
	IS(4, peek(address));
}

static void kernels(void) {
	static const char ptx[] =
		".version 8.0\n.target sm_70\n.address_size 64\n"
		".visible .entry ramp(.param .u32 n, .param .u64 out, .param .f32 step) { // a comment\n"
		".reg .pred %p; .reg .b32 %r<5>; .reg .b64 %rd<2>; .reg .f32 %f;\n"
		"mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x; mad.lo.s32 %r3, %r0, %r1, %r2;\n"
		"ld.param.u32 %r4, [n]; setp.lt.u32 %p, %r3, %r4; @!%p bra $done;\n"
		"ld.param.u64 %rd0, [out]; cvta.to.global.u64 %rd0, %rd0; mad.wide.u32 %rd1, %r3, 8, %rd0;\n"
		"ld.param.f32 %f, [step]; add.f32 %f, %f, 0f3F800000;\n"
		"st.global.u32 [%rd1], %r3; st.global.f32 [%rd1+4], %f;\n"
		"$done: ret; }\n";
	struct { unsigned index; float value; } result[10];
	void *context, *module, *kernel;
	char *out;
	unsigned n = 10;
	float step = 1.5;
	void *arguments[] = {&n, &out, &step};
	OK(cuInit(0));
	OK(cuDevicePrimaryCtxRetain(&context, 0));
	OK(cuCtxSetCurrent(context));
	IS(218, cuModuleLoadData(&module, ".version 8.0 .target sm_70 .address_size 64 .entry k() { bar.sync 0; }"));
	for (size_t length = strstr(ptx, ".visible") - ptx + 1; length < sizeof ptx - 2; length += 13)
		IS(218, cuModuleLoadData(&module, strndup(ptx, length)));
	OK(cuModuleLoadData(&module, ptx));
	IS(500, cuModuleGetFunction(&kernel, module, "absent"));
	OK(cuModuleGetFunction(&kernel, module, "ramp"));
	OK(cuMemAlloc_v2(&out, sizeof result));
	OK(cuLaunchKernel(kernel, 3, 1, 1, 4, 1, 1, 0, NULL, arguments, NULL));
	OK(cuMemcpyAsync(result, out, sizeof result, NULL));
	OK(cuStreamSynchronize(NULL));
	for (unsigned i = 0; i < n; i++) IS(1, result[i].index == i && result[i].value == 2.5);
	n++;
	OK(cuLaunchKernel(kernel, 3, 1, 1, 4, 1, 1, 0, NULL, arguments, NULL));
	IS(700, cuStreamSynchronize(NULL));
}

static void await_word(void *word) {
	while (!__atomic_load_n((uint64_t *)word, __ATOMIC_SEQ_CST)) usleep(100);
}

static void pageable(void) {
	void *device;
	uint64_t *released;
	unsigned char source = 1;
	use(0);
	OK(mcMalloc(&device, 8) ?: mcMallocHost((void **)&released, 8, mcMallocHostDefault));
	*released = 0;
	OK(mcLaunchHostFunc(NULL, await_word, released));
	OK(mcMemcpyAsync(device, &source, 1, mcMemcpyHostToDevice, NULL));
	source = 2;
	__atomic_store_n(released, 1, __ATOMIC_SEQ_CST);
	IS(1, peek(device));
}

static void settings(void) {
	void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *address;
	int count;
	char id[16];
	IS(1, dlsym(cuda, "cuMemCreate") != NULL);
	IS(NULL, dlsym(cuda, "cuMulticastCreate"));
	IS(NULL, dlsym(cuda, "cuMemRelease"));
	OK(cuInit(0));
	OK(cuDeviceGetCount(&count));
	IS(2, count);
	OK(cuDeviceGetPCIBusId(id, sizeof id, 0));
	OK(strcmp(id, "5C01:A2:00.0"));
	use(0);
	OK(mcMalloc(&address, 8));
	OK(mcFree(address));
	OK(mcMalloc(&address, 8));
	IS(999, mcFree(address));
	OK(mcFree(address));
	IS(401, mcMallocHost(&address, 8, 0));
	IS(801, mcHostRegister(id, sizeof id, 3));
}

int main(int argc, char **argv) {
	alarm(60);
	CASE(contexts) CASE(memory) CASE(registration) CASE(streams) CASE(vmm)
	CASE(multicast) CASE(slots) CASE(ipc) CASE(kernels) CASE(pageable) CASE(settings)
	return 2;
}
