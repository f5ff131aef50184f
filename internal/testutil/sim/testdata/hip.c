// Shows where HIP and RCCL differ from CUDA and NCCL, in each version.
#include "check.h"

struct token {
	char bytes[64];
};

int hipInit(unsigned), hipSetDevice(int), hipGetDeviceCount(int *), hipDriverGetVersion(int *), hipGetLastError(void),
	hipDeviceGetAttribute(int *, int, int), hipDeviceGetUuid(char *, int), hipDeviceGetPCIBusId(char *, int, int),
	hipCtxGetCurrent(void **), hipCtxSetCurrent(void *), hipMalloc(void **, size_t), hipFree(void *),
	hipHostMalloc(void **, size_t, unsigned), hipMemGetAddressRange(void **, size_t *, void *),
	hipStreamCreateWithFlags(void **, unsigned), hipStreamSynchronize(void *), hipStreamBeginCapture(void *, int),
	hipStreamWaitValue64(void *, volatile void *, uint64_t, unsigned, uint64_t), hipStreamWriteValue64(void *, volatile void *, uint64_t, unsigned),
	hipMemCreate(void **, size_t, const void *, uint64_t), hipMemRelease(void *), hipMemRetainAllocationHandle(void **, void *),
	hipMemAddressReserve(char **, size_t, size_t, void *, uint64_t), hipMemMap(void *, size_t, size_t, void *, uint64_t),
	hipMemUnmap(void *, size_t), hipMemSetAccess(void *, size_t, const int *, size_t),
	hipMemExportToShareableHandle(int *, void *, int, uint64_t), hipMemImportFromShareableHandle(void **, void *, int),
	hipMemGetHandleForAddressRange(int *, void *, size_t, int, uint64_t),
	hipIpcGetMemHandle(struct token *, void *), hipIpcOpenMemHandle(void **, struct token, unsigned),
	hipModuleLoadData(void **, const char *), hipModuleGetFunction(void **, void *, const char *),
	hipModuleLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);

enum { GRANULE = 2 << 20, LONG_ENOUGH = 20000, E4M3 = 10 };

static const int properties[8] = {1, 1, 1, 0}, read_write[3] = {1, 0, 3};
static volatile uint64_t *word;

static int has(const char *library, const char *symbol) { return dlsym(loaded(library), symbol) != NULL; }
static int violated(const char *words) { return strstr(report_of("libamdhip64.so.7", "violations"), words) != NULL; }

static void *stream(void) {
	void *made;
	OK(hipStreamCreateWithFlags(&made, 1));
	return made;
}

static void start(void) {
	OK(hipInit(0) ?: hipSetDevice(0) ?: hipHostMalloc((void **)&word, 16, 3));
	word[0] = word[1] = 0;
}

static void *gated(void) {
	void *made = stream();
	OK(hipStreamWaitValue64(made, word, 1, 0, ~0ull));
	return made;
}

static void *open_later(__attribute__((unused)) void *unused) { return usleep(LONG_ENOUGH), *word = 1, NULL; }

#define RETURNS_AFTER_THE_GATE(call) \
	do { \
		pthread_t thread; \
		OK(pthread_create(&thread, NULL, open_later, NULL)); \
		OK(call); \
		IS(1, *word); \
	} while (0)

static char *mapped(void **handle) {
	char *address;
	OK(hipMemCreate(handle, GRANULE, properties, 0) ?: hipMemAddressReserve(&address, 4 * GRANULE, 0, NULL, 0));
	OK(hipMemMap(address, GRANULE, 0, *handle, 0));
	return address;
}

static void identity(void) {
	int value;
	char uuid[17] = "";
	void *context, *after;
	OK(hipInit(0) ?: hipDriverGetVersion(&value));
	IS(70152802, value);
	OK(hipDeviceGetAttribute(&value, 61, 0));
	IS(5, value);
	IS(1, hipDeviceGetAttribute(&value, 102, 0));
	OK(hipDeviceGetUuid(uuid, 1));
	IS(16, strspn(uuid, "0123456789abcdef"));
	OK(hipCtxGetCurrent(&context) ?: hipCtxSetCurrent(NULL) ?: hipCtxGetCurrent(&after));
	IS(1, context && context == after);
	IS(0, has("libamdhip64.so.7", "hipMulticastCreate") || has("libamdhip64.so.7", "hipFuncGetParamInfo"));
}

static void values(void) {
	start();
	void *s = stream();
	IS(1, hipStreamWaitValue64(s, word, 0, 0, 0xFFFFFFFF));
	word[1] = ~0ull; // one that wrapped around would wait for ever
	OK(hipStreamWaitValue64(s, word + 1, 1, 0, ~0ull) ?: hipStreamSynchronize(s));
	OK(hipStreamBeginCapture(s, 2));
	IS(900, hipStreamWriteValue64(s, word, 1, 0));
}

static void queues(void) {
	start();
	gated();
	for (int i = 1; i < 4; i++) OK(hipStreamSynchronize(stream()));
	RETURNS_AFTER_THE_GATE(hipStreamSynchronize(stream()));
}

static void *synchronize(void *s) {
	OK(hipSetDevice(0) ?: hipStreamSynchronize(s));
	return NULL;
}

static void stream_lock(void) {
	pthread_t other;
	start();
	void *s = gated();
	((void (*)(const char *))dlsym(loaded("libamdhip64.so.7"), "halyard_sim_plan"))("");
	OK(pthread_create(&other, NULL, synchronize, s));
	while (!strstr(report_of("libamdhip64.so.7", "calls"), "hipStreamSynchronize")) usleep(100);
	OK(hipStreamWriteValue64(stream(), word + 1, 1, 0));
	RETURNS_AFTER_THE_GATE(hipStreamWriteValue64(s, word + 1, 2, 0));
}

static void null_stream(void) {
	void *handle;
	start();
	gated();
	for (int i = 1; i < 4; i++) stream();
	RETURNS_AFTER_THE_GATE(!mapped(&handle));
}

static void ipc(void) {
	struct token token;
	void *memory, *opened;
	int status;
	start();
	OK(hipMalloc(&memory, 8) ?: hipIpcGetMemHandle(&token, memory));
	IS(201, hipIpcOpenMemHandle(&opened, token, 1));
	OK(hipFree(memory));
	if (!spawn()) _exit(hipIpcOpenMemHandle(&opened, token, 1) != 400 || !violated("has freed"));
	IS(1, wait(&status) > 0 && status == 0);
}

static void code(void) {
	void *module, *kernel;
	size_t size = sizeof word;
	start();
	IS(200, hipModuleLoadData(&module, "\177ELF"));
	OK(hipModuleLoadData(&module,
		".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry set(.param .u64 p) {\n"
		".reg .b64 %rd<2>;\nld.param.u64 %rd0, [p];\nmov.u64 %rd1, 7;\nst.global.u64 [%rd0], %rd1;\nret;\n}"));
	OK(hipModuleGetFunction(&kernel, module, "set"));
	OK(hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, (void *[]){(void *)1, &word, (void *)2, &size, (void *)3}));
	OK(hipStreamSynchronize(NULL));
	IS(7, *word);
}

static void six(void) {
	void *handle, *other;
	int fd;
	start();
	mapped(&handle);
	OK(hipMemExportToShareableHandle(&fd, handle, 1, 0));
	IS(1, hipMemImportFromShareableHandle(&other, (void *)(intptr_t)fd, 1));
	OK(hipMemImportFromShareableHandle(&other, &fd, 1));
	OK(hipGetLastError());
	IS(0, has("libamdhip64.so.7", "hipMemGetHandleForAddressRange") || has("libamdhip64.so.7", "hipMemcpyBatchAsync"));
	IS(1, !has("librccl.so.1", "ncclMemAlloc") && has("librccl.so.1", "ncclAllToAll") && has("librccl.so.1", "ncclGather"));
}

static void seven(void) {
	void *handle, *other, *plain;
	size_t size;
	int fd;
	start();
	char *address = mapped(&handle);
	OK(hipMemExportToShareableHandle(&fd, handle, 1, 0));
	IS(1, hipMemImportFromShareableHandle(&other, &fd, 1));
	OK(hipMemImportFromShareableHandle(&other, (void *)(intptr_t)fd, 1));
	IS(1, hipGetLastError());
	OK(hipMemRetainAllocationHandle(&other, address) ?: hipMemRelease(other));
	IS(1, hipMemRelease(handle));
	OK(hipMemRetainAllocationHandle(&other, address) ?: hipMemMap(address + GRANULE, GRANULE, 0, other, 0));
	IS(1, hipMemUnmap(address, 2 * GRANULE));
	IS(801, hipMemGetHandleForAddressRange(&fd, address, GRANULE, 1, 0));
	OK(hipMalloc(&plain, GRANULE) ?: hipMemGetHandleForAddressRange(&fd, plain, GRANULE, 1, 0));
	IS(1, hipMemRetainAllocationHandle(&other, plain) && violated("not virtual"));
	IS(1, hipMemGetAddressRange(&other, NULL, plain));
	IS(500, hipMemGetAddressRange(&other, &size, &size));
}

static void mended(void) {
	void *handle, *other;
	int fd;
	start();
	char *address = mapped(&handle);
	OK(hipMemRetainAllocationHandle(&other, address) ?: hipMemRelease(other) ?: hipMemRelease(handle));
	OK(hipMemGetHandleForAddressRange(&fd, address, GRANULE, 1, 0) ?: hipMemGetAddressRange(&other, NULL, address));
}

static void unshareable(void) {
	void *handle;
	int fd;
	start();
	mapped(&handle);
	IS(801, hipMemExportToShareableHandle(&fd, handle, 1, 0));
}

static void traps(void) {
	void *handle, *larger;
	start();
	char *address = mapped(&handle);
	OK(hipMemSetAccess(address, GRANULE, read_write, 1));
	OK(hipMemCreate(&larger, 2 * GRANULE, properties, 0) ?: hipMemMap(address + GRANULE, 2 * GRANULE, 0, larger, 0));
	IS(1, hipMemSetAccess(address + GRANULE, 2 * GRANULE, read_write, 1));
	gated();
	RETURNS_AFTER_THE_GATE(!stream());
}

static void *lone_rank(void) {
	struct unique_id_bytes id;
	void *comm = NULL, *library = loaded("librccl.so.1");
	loaded("libcuda.so.1"), loaded("libnccl.so.2");
	start();
	OK(BY_NAME(library, "ncclGetUniqueId", &id) ?: BY_NAME(library, "ncclCommInitRank", &comm, 1, id, 0));
	return comm;
}

static int sum_fp8(void *comm) { return BY_NAME(loaded("librccl.so.1"), "ncclAllReduce", word, word + 1, (size_t)1, E4M3, 0, comm, NULL); }

static void rccl(void) {
	void *comm = lone_rank();
	*word = 0x38;
	OK(sum_fp8(comm) ?: hipStreamSynchronize(NULL));
	IS(0x38, word[1]);
	IS(5, BY_NAME(loaded("librccl.so.1"), "ncclAllToAll", word, word + 1, (size_t)1, 0, comm, NULL));
	IS(1, violated("one rank hangs") && !has("librccl.so.1", "ncclAlltoAll") && has("librccl.so.1", "ncclCommWindowRegister"));
}

static void gfx942(void) {
	char uuid[16];
	IS(4, sum_fp8(lone_rank()));
	OK(hipDeviceGetUuid(uuid, 0) ?: strcmp(uuid, "XX"));
}

static void visible(void) {
	int count;
	char id[16];
	OK(hipInit(0) ?: hipGetDeviceCount(&count));
	IS(2, count);
	OK(hipDeviceGetPCIBusId(id, sizeof id, 0) ?: strcmp(id, "5c03:a3:00.0"));
	OK(hipDeviceGetPCIBusId(id, sizeof id, 1) ?: strcmp(id, "5c03:a7:00.0"));
}

static void fallback(void) { visible(); }

int main(int argc, char **argv) {
	alarm(60);
	CASE(identity) CASE(values) CASE(queues) CASE(stream_lock) CASE(null_stream) CASE(ipc) CASE(code) CASE(six) CASE(seven)
	CASE(mended) CASE(unshareable) CASE(traps) CASE(rccl) CASE(gfx942) CASE(visible) CASE(fallback)
	return 2;
}
