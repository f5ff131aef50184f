// Shows what the simulated collective libraries do. The shared core is driven through
// MetaX's names. Ranks are processes, or communicators of one thread.
#include "check.h"

typedef struct {
	char bytes[128];
} unique_id;

struct config {
	size_t size;
	unsigned magic, version;
	int blocking;
};

#define BUFFERS const void *, void *, size_t, int
#define PLACE void *, mcStream_t
int mcclGetUniqueId(unique_id *), mcclCommInitRankConfig(void **, int, unique_id, int, struct config *),
	mcclCommFinalize(void *), mcclCommDestroy(void *), mcclCommAbort(void *), mcclCommGetAsyncError(void *, int *),
	mcclGroupStart(void), mcclGroupEnd(void), mcclAllReduce(BUFFERS, int, PLACE), mcclReduceScatter(BUFFERS, int, PLACE),
	mcclReduce(BUFFERS, int, int, PLACE), mcclBroadcast(BUFFERS, int, PLACE), mcclGather(BUFFERS, int, PLACE),
	mcclScatter(BUFFERS, int, PLACE), mcclAllGather(BUFFERS, PLACE), mcclAllToAll(BUFFERS, PLACE),
	mcclAllToAllv(const void *, const size_t *, const size_t *, void *, const size_t *, const size_t *, int, PLACE),
	mcclSend(const void *, size_t, int, int, PLACE), mcclRecv(void *, size_t, int, int, PLACE), mcclMemAlloc(void **, size_t),
	mcclMemFree(void *), mcclCommWindowRegister(void *, void *, size_t, void **, int), mcclCommWindowDeregister(void *, void *),
	mcclCommRegister(void *, void *, size_t, void **), mcclCommDeregister(void *, void *),
	cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *), cuStreamSynchronize(void *),
	cuMemHostAlloc(void **, size_t, unsigned);
const char *mcclGetLastError(void *);

enum { INT8, UINT8, INT32, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16, E4M3, E5M2 };
enum { SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE };
enum { NON_BLOCKING, BLOCKING };
enum { IN_PROGRESS = 7, LONG_ENOUGH = 50000 };

static int rank;
static void *comm;

static void *pinned(size_t size) {
	void *memory;
	OK(mcMallocHost(&memory, size, mcMallocHostDefault));
	return memory;
}

static struct config *config(int blocking) {
	static struct config config;
	config = (struct config){sizeof config, 0xcafebeef, 21403, blocking};
	return &config;
}

static int state(void) {
	int code;
	OK(mcclCommGetAsyncError(comm, &code));
	return code;
}

static int settled(int code) {
	while (code == IN_PROGRESS) code = state();
	return code;
}

static int done(int code) { return settled(code) ?: (int)mcStreamSynchronize(NULL); }

static void join(int ranks, int blocking) {
	unique_id id;
	OK(mcclGetUniqueId(&id));
	for (int other = 1; other < ranks && !rank; other++)
		if (!spawn()) rank = other;
	use(rank);
	IS(blocking ? 0 : IN_PROGRESS, mcclCommInitRankConfig(&comm, ranks, id, rank, config(blocking)));
	OK(settled(IN_PROGRESS));
}

static void leave(void) {
	OK(settled(mcclCommFinalize(comm)));
	OK(mcclCommDestroy(comm));
	OK(live("communicator"));
	for (int status; wait(&status) > 0;) OK(status);
}

static void stream_hangs_until_aborted(void) {
	mcEvent_t event;
	OK(mcEventCreate(&event));
	OK(mcEventRecord(event, NULL));
	usleep(LONG_ENOUGH);
	IS(600, mcEventQuery(event));
	OK(state() == IN_PROGRESS);
	OK(mcclCommAbort(comm));
	OK(mcStreamSynchronize(NULL));
	OK(live("communicator"));
}

static void movement(void) {
	enum { RANKS = 3, N = 70001, ALL = RANKS * N }; // several pieces
	join(RANKS, BLOCKING);
	int *in = pinned(ALL * sizeof *in), *out = pinned(ALL * sizeof *out);
	for (int i = 0; i < ALL; i++) in[i] = 10 * i + rank;
#define GIVES(call, count, expected) \
	memset(out, 0, ALL * sizeof *out); \
	OK(done(call)); \
	for (int i = 0; i < ALL; i++) IS(i < (count) ? (expected) : 0, out[i])
	GIVES(mcclAllReduce(in, out, N, INT32, SUM, comm, NULL), N, 30 * i + 3);
	GIVES(mcclReduce(in, out, N, INT32, MAXIMUM, 1, comm, NULL), rank == 1 ? N : 0, 10 * i + 2);
	GIVES(mcclReduceScatter(in, out, N, INT32, MINIMUM, comm, NULL), N, 10 * (rank * N + i));
	GIVES(mcclBroadcast(in, out, N, INT32, 2, comm, NULL), N, 10 * i + 2);
	GIVES(mcclAllGather(in, out, N, INT32, comm, NULL), ALL, 10 * (i % N) + i / N);
	GIVES(mcclGather(in, out, N, INT32, 1, comm, NULL), rank == 1 ? ALL : 0, 10 * (i % N) + i / N);
	GIVES(mcclScatter(in, out, N, INT32, 1, comm, NULL), N, 10 * (rank * N + i) + 1);
	GIVES(mcclAllToAll(in, out, N, INT32, comm, NULL), ALL, 10 * (rank * N + i % N) + i / N);
	size_t counts[] = {N, N, N}, forwards[] = {0, N, 2 * N}, backwards[] = {2 * N, N, 0};
	GIVES(mcclAllToAllv(in, counts, forwards, out, counts, backwards, INT32, comm, NULL), ALL, 10 * (rank * N + i % N) + 2 - i / N);
	OK(mcclGroupStart());
	for (int part = 0; part < 2; part++) OK(mcclSend(in + part * N, N, INT32, (rank + 1) % RANKS, comm, NULL));
	for (int part = 0; part < 2; part++) OK(mcclRecv(out + part * N, N, INT32, (rank + 2) % RANKS, comm, NULL));
	GIVES(mcclGroupEnd(), 2 * N, 10 * i + (rank + 2) % RANKS);
	leave();
}

struct sum {
	int type, op;
	uint64_t inputs[2], result;
};

static void arithmetic(void) {
	static const struct sum sums[] = {
		{INT8, SUM, {0x7f, 1}, 0x80}, {INT8, MINIMUM, {0xff, 1}, 0xff}, {UINT8, MINIMUM, {0xff, 1}, 1},
		{INT32, AVERAGE, {0xfffffffd, 0}, 0xffffffff}, {UINT32, PRODUCT, {0x80000001, 2}, 2},
		{INT64, MAXIMUM, {-1, 1}, 1}, {UINT64, MAXIMUM, {-1, 1}, -1},
		{FLOAT16, SUM, {0x6800, 0x3c00}, 0x6800}, {FLOAT16, SUM, {0x6801, 0x3c00}, 0x6802}, // ties go to even
		{FLOAT16, SUM, {0x7bff, 0x7bff}, 0x7c00}, {FLOAT16, SUM, {0x03ff, 1}, 0x0400}, {FLOAT16, MAXIMUM, {0x7e00, 0xbc00}, 0xbc00},
		{BFLOAT16, PRODUCT, {0xc000, 0x4040}, 0xc0c0}, {FLOAT32, AVERAGE, {0x3f800000, 0x40400000}, 0x40000000},
		{FLOAT64, SUM, {0x3ff0000000000000, 0x3ff0000000000000}, 0x4000000000000000},
	};
	join(2, NON_BLOCKING);
	uint64_t *value = pinned(sizeof *value);
	for (const struct sum *s = sums; s != sums + sizeof sums / sizeof *sums; s++) {
		*value = s->inputs[rank];
		OK(done(mcclAllReduce(value, value, 1, s->type, s->op, comm, NULL)));
		IS(s->result, *value);
	}
	leave();
}

// fp8 also has one thread drive two ranks, through NVIDIA's names.
static void fp8(void) {
	static const struct sum sums[] = {
		{E4M3, SUM, {0x38, 0x40}, 0x44}, {E4M3, SUM, {0x7e, 0x7e}, 0x7e}, {E4M3, SUM, {0x7f, 0x38}, 0x7f},
		{E5M2, PRODUCT, {0xc0, 0x42}, 0xc6}, {E5M2, SUM, {0x7b, 0x7b}, 0x7b},
	};
	void *library = dlopen("libnccl.so.2", RTLD_NOW), *contexts[2], *comms[2] = {0};
#define NCCL(name) ((__typeof__(mccl##name) *)dlsym(library, "nccl" #name))
#define ON_BOTH(call) \
	OK(NCCL(GroupStart)()); \
	for (int r = 0; r < 2; r++) OK(cuCtxSetCurrent(contexts[r]) ?: (call)); \
	OK(NCCL(GroupEnd)())
	unique_id id;
	uint64_t *values;
	OK(cuInit(0));
	OK(cuDevicePrimaryCtxRetain(&contexts[0], 0) ?: cuDevicePrimaryCtxRetain(&contexts[1], 1));
	OK(NCCL(GetUniqueId)(&id));
	OK(setenv("NCCL_COMM_BLOCKING", "1", 1));
	ON_BOTH(NCCL(CommInitRankConfig)(&comms[r], 2, id, r, config(NON_BLOCKING)));
	OK(cuMemHostAlloc((void **)&values, 2 * sizeof *values, 0));
	for (const struct sum *s = sums; s != sums + sizeof sums / sizeof *sums; s++) {
		memcpy(values, s->inputs, sizeof s->inputs);
		ON_BOTH(NCCL(AllReduce)(&values[r], &values[r], 1, s->type, s->op, comms[r], NULL));
		ON_BOTH(cuStreamSynchronize(NULL) ?: values[r] != s->result);
	}
}

static void *end_group(void *unused) { return (void)unused, (void *)(long)mcclGroupEnd(); }

static void groups(void) {
	join(1, BLOCKING);
	char *bytes = memcpy(pinned(3), "abc", 3);
	pthread_t thread;
	void *code;
	OK(mcclGroupStart() ?: mcclGroupStart());
	OK(mcclAllGather(bytes, bytes + 1, 1, INT8, comm, NULL));
	OK(pthread_create(&thread, NULL, end_group, NULL) ?: pthread_join(thread, &code));
	IS(5, code);
	OK(done(mcclGroupEnd()));
	IS('b', bytes[1]);
	OK(done(mcclGroupEnd()));
	IS('a', bytes[1]);

	OK(mcclGroupStart());
	OK(mcclAllGather(bytes, bytes + 2, 1, INT8, comm, NULL));
	IS(4, mcclAllGather(bytes, bytes, 1, INT8, NULL, NULL));
	IS(4, mcclGroupEnd());
	OK(mcclGroupStart());
	OK(mcclAllGather(bytes, bytes + 1, 1, INT8, comm, NULL) ?: mcclAllGather(bytes + 1, bytes + 2, 1, INT8, comm, NULL));
	IS(5, mcclGroupEnd());
	OK(mcStreamSynchronize(NULL));
	IS('c', bytes[2]);
	leave();
}

static void misuse(void) {
	join(2, BLOCKING);
	char *bytes = pinned(64);
	IS(4, mcclAllReduce(bytes, bytes, 1, E4M3, SUM, comm, NULL));
	IS(4, mcclAllReduce(bytes, bytes + 1, 2, INT8, SUM, comm, NULL));
	IS(4, mcclAllToAll(bytes, bytes, 1, INT8, comm, NULL));
	IS(4, mcclBroadcast(bytes, bytes, 1, INT8, 2, comm, NULL));
	OK(mcSetDevice(5));
	IS(5, mcclAllReduce(bytes, bytes, 1, INT8, SUM, comm, NULL));
	OK(mcSetDevice(rank));
	OK(done(mcclAllReduce(bytes, bytes, 1, INT8, SUM, comm, NULL)));
	leave();
	IS(4, mcclCommAbort(comm));

	unique_id id;
	void *twins[2] = {0};
	OK(mcclGetUniqueId(&id) ?: mcclGroupStart());
	for (int r = 0; r < 2; r++) OK(mcclCommInitRankConfig(&twins[r], 2, id, r, config(BLOCKING)));
	IS(5, mcclGroupEnd());
	OK(!strstr(mcclGetLastError(NULL), "Duplicate GPU"));
	OK(live("communicator"));
}

static void mismatch(void) {
	join(2, NON_BLOCKING);
	char *bytes = pinned(8);
	OK(settled(mcclReduce(bytes, bytes, 1 + rank, INT8, SUM, 0, comm, NULL)));
	stream_hangs_until_aborted();
	for (int status; wait(&status) > 0;) OK(status);
}

static void dead_peer(void) {
	join(2, NON_BLOCKING);
	char *bytes = pinned(8);
	OK(done(mcclAllReduce(bytes, bytes, 1, INT8, SUM, comm, NULL)));
	if (rank) raise(SIGKILL);
	OK(settled(mcclAllReduce(bytes, bytes, 1, INT8, SUM, comm, NULL)));
	stream_hangs_until_aborted();
}

static int short_message(char *bytes, int broadcast) {
	if (broadcast) return mcclBroadcast(bytes, bytes, 1, INT8, 0, comm, NULL);
	return rank ? mcclRecv(bytes, 1, INT8, 0, comm, NULL) : mcclSend(bytes, 1, INT8, 1, comm, NULL);
}

// The first message connects. The second is received only after its sender has ended and aborted.
static void dropped(int broadcast) {
	int aborted[2];
	OK(pipe(aborted));
	join(2, NON_BLOCKING);
	char *bytes = pinned(1);
	OK(done(short_message(bytes, broadcast)));
	if (rank) {
		IS(1, read(aborted[0], bytes, 1));
		OK(settled(short_message(bytes, broadcast)));
		stream_hangs_until_aborted();
		return;
	}
	OK(done(short_message(bytes, broadcast)) ?: mcclCommAbort(comm));
	IS(1, write(aborted[1], bytes, 1));
	for (int status; wait(&status) > 0;) OK(status);
}

// Each rank's send ends, but its receive then waits for that to be taken.
static void sends_first(void) {
	join(2, NON_BLOCKING);
	char *bytes = pinned(4);
	OK(done(mcclAllToAll(bytes, bytes + 2, 1, INT8, comm, NULL)));
	OK(done(mcclSend(bytes, 1, INT8, !rank, comm, NULL)));
	OK(settled(mcclRecv(bytes, 1, INT8, !rank, comm, NULL)));
	stream_hangs_until_aborted();
	for (int status; wait(&status) > 0;) OK(status);
}

static void dropped_send(void) { dropped(0); }
static void dropped_broadcast(void) { dropped(1); }

static void *abort_later(void *unused) {
	usleep(LONG_ENOUGH);
	use(0);
	OK(mcclCommAbort(comm));
	return unused;
}

static void blocked(void) {
	join(2, BLOCKING);
	if (rank) return;
	pthread_t thread;
	unique_id id;
	OK(pthread_create(&thread, NULL, abort_later, NULL));
	IS(3, mcclCommDestroy(comm));
	OK(pthread_join(thread, NULL) ?: mcclGetUniqueId(&id));
	comm = NULL;
	OK(pthread_create(&thread, NULL, abort_later, NULL));
	IS(3, mcclCommInitRankConfig(&comm, 2, id, 0, config(BLOCKING)));
	OK(pthread_join(thread, NULL));
	OK(live("communicator"));
}

static void late(void) {
	join(1, NON_BLOCKING);
	char *bytes = memcpy(pinned(2), "ab", 2);
	IS(IN_PROGRESS, mcclAllGather(bytes, bytes + 1, 1, INT8, comm, NULL));
	OK(mcStreamSynchronize(NULL));
	IS('b', bytes[1]);
	IS(4, mcclAllGather(bytes, bytes + 1, 1, INT8, comm, NULL));
	OK(done(IN_PROGRESS));
	IS('a', bytes[1]);
	void *memory, *window = NULL;
	OK(mcclMemAlloc(&memory, 8));
	IS(IN_PROGRESS, mcclCommWindowRegister(comm, memory, 8, &window, 0));
	IS(NULL, window);
	while (!__atomic_load_n(&window, __ATOMIC_ACQUIRE)) usleep(1000); // with no poll
}

static void windows(void) {
	join(2, BLOCKING);
	void *plain, *memory, *window = NULL, *other;
	OK(mcMalloc(&plain, 8192));
	OK(mcclMemAlloc(&memory, 8192));
	IS(4, mcclCommWindowRegister(comm, plain, 8192, &window, 0));
	IS(4, mcclCommWindowRegister(comm, (char *)memory + 8, 8, &window, 0));
	IS(4, mcclCommWindowRegister(comm, memory, 8192, &window, 1));
	OK(mcclGroupStart() ?: mcclCommWindowRegister(comm, memory, 8192, &window, 0x40));
	IS(NULL, window);
	OK(mcclGroupEnd());
	IS(1, live("window"));
	IS(5, mcclCommWindowRegister(comm, (char *)memory + 4096, 8, &other, 0));
	IS(5, mcclMemFree(memory));
	OK(mcclCommWindowDeregister(comm, window));
	IS(4, mcclCommWindowDeregister(comm, window));
	OK(mcclMemFree(memory));
	OK(live("window") + live("mapping") + live("handle") + live("reservation"));
	leave();
}

static void null_window(void) {
	join(1, BLOCKING);
	void *memory, *window = &window;
	OK(mcclMemAlloc(&memory, 8) ?: mcclCommWindowRegister(comm, memory, 8, &window, 0));
	IS(NULL, window);
}

static void failures(void) {
	void (*plan)(const char *) = dlsym(dlopen("libmcruntime.so", RTLD_NOW), "halyard_sim_plan");
	join(1, NON_BLOCKING);
	char *bytes = pinned(8);
	plan("1=2,3=3");
	IS(2, mcclAllGather(bytes, bytes, 1, INT8, comm, NULL));
	IS(IN_PROGRESS, mcclAllGather(bytes, bytes, 1, INT8, comm, NULL));
	IS(3, settled(IN_PROGRESS));
	OK(!strstr(mcclGetLastError(comm), "mcclAllGather:late"));
	OK(mcclCommAbort(comm));

	comm = NULL;
	join(1, BLOCKING);
	plan("async_error=6");
	OK(mcclAllGather(bytes, bytes, 1, INT8, comm, NULL));
	IS(6, state());
	stream_hangs_until_aborted();
}

// lone_average needs a release that rounds each block's share down.
static void lone_average(void) {
	enum { N = 4097 };
	void *library = dlopen("libnccl.so.2", RTLD_NOW), *context;
	unique_id id;
	float *values;
	OK(cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, 0) ?: cuCtxSetCurrent(context));
	OK(NCCL(GetUniqueId)(&id) ?: NCCL(CommInitRankConfig)(&comm, 1, id, 0, config(BLOCKING)));
	OK(cuMemHostAlloc((void **)&values, 2 * N * sizeof *values, 0));
	for (int i = 0; i < 2 * N; i++) values[i] = i < N;
	OK(NCCL(AllReduce)(values, values + N, N, FLOAT32, AVERAGE, comm, NULL) ?: cuStreamSynchronize(NULL));
	IS(1, values[2 * N - 2]);
	IS(0, values[2 * N - 1]);
	IS(4, NCCL(AllReduce)(values, values, 1, E4M3, AVERAGE, comm, NULL));
}

static uint64_t *gate;

static void gate_close(void) { OK(mcStreamWaitValue64(NULL, gate, *gate + 1, MC_STREAM_WAIT_VALUE_GEQ)); }

// waits says whether the call waits for the device, and then lets it finish.
static int waits(int code) {
	while (code == IN_PROGRESS && !*report("holders")) code = state();
	int held = code == IN_PROGRESS;
	if (held) {
		usleep(LONG_ENOUGH / 5);
		IS(IN_PROGRESS, state());
	}
	__atomic_add_fetch(gate, 1, __ATOMIC_SEQ_CST);
	OK(done(code));
	return held;
}

#define WAITS(call) (gate_close(), waits(call))

static void connecting(void) {
	enum { LONG = 1 << 16 };
	join(2, NON_BLOCKING);
	*(gate = pinned(8)) = 0;
	char *bytes = pinned(2 * LONG);
	void *registration;
	for (int first = 1; first >= 0; first--) {
		IS(first, WAITS(mcclAllReduce(bytes, bytes, 1, INT8, SUM, comm, NULL)));
		IS(first, WAITS(mcclAllReduce(bytes, bytes, LONG, INT8, SUM, comm, NULL)));
		IS(first, WAITS(mcclAllGather(bytes, bytes + LONG, 1, INT8, comm, NULL)));
		IS(0, WAITS(mcclBroadcast(bytes, bytes, 1, INT8, 0, comm, NULL))); // the long all-reduce has connected the ring
		for (int sender = 0; sender < 2; sender++)
			IS(first, WAITS(rank == sender ? mcclSend(bytes, 1, INT8, !rank, comm, NULL) : mcclRecv(bytes, 1, INT8, !rank, comm, NULL)));
		IS(0, WAITS(mcclAllToAll(bytes, bytes + LONG, 1, INT8, comm, NULL)));
	}
	OK(mcclCommRegister(comm, bytes, LONG, &registration));
	for (int first = 1; first >= 0; first--) IS(first, WAITS(mcclAllReduce(bytes, bytes, 1, INT8, SUM, comm, NULL)));
	OK(mcclCommDeregister(comm, registration));
	leave();
}

static void *free_memory(void *memory) { return use(rank), (void *)(long)mcFreeHost(memory); }

static void abort_under_free(void) {
	join(2, NON_BLOCKING);
	void *bytes = pinned(1), *unrelated = pinned(1), *code;
	OK(done(mcclAllReduce(bytes, bytes, 1, INT8, SUM, comm, NULL)));
	if (rank) exit(0);
	OK(settled(mcclAllReduce(bytes, bytes, 1, INT8, SUM, comm, NULL)));
	pthread_t thread;
	OK(pthread_create(&thread, NULL, free_memory, unrelated));
	while (!*report("holders")) usleep(100);
	OK(state());
	OK(mcclCommAbort(comm));
	OK(pthread_join(thread, &code));
	OK(code);
}

static int violations(void) {
	int count = 0;
	for (const char *at = report("violations"); (at = strstr(at, "are registered")); at++) count++;
	return count;
}

static void registered(void) {
	join(2, BLOCKING);
	char *known = pinned(2), *plain = pinned(2);
	void *registration;
	OK(mcclCommRegister(comm, known, 2, &registration));
	OK(done(mcclAllReduce(known, known + 1, 1, INT8, SUM, comm, NULL)));
	IS(0, atoi(report("mixed")));
	OK(done(mcclAllReduce(known, plain, 1, INT8, SUM, comm, NULL)));
	IS(1, atoi(report("mixed")));
	IS(0, violations());
	OK(done(mcclAllReduce(known, rank ? plain : known, 1, INT8, SUM, comm, NULL)));
	IS(1, violations());
	OK(done(mcclBroadcast(known, plain, 1, INT8, 0, comm, NULL))); // only the root has a source
	IS(2, violations());
	OK(done(rank ? mcclRecv(plain, 1, INT8, 0, comm, NULL) : mcclSend(known, 1, INT8, 1, comm, NULL)));
	IS(2 + rank, violations());
	OK(mcclCommDeregister(comm, registration));
	leave();
}

static void versions(void) {
	void *nccl = dlopen("libnccl.so.2", RTLD_NOW), *mccl = dlopen("libmccl.so", RTLD_NOW);
	int version;
	OK(((int (*)(int *))dlsym(nccl, "ncclGetVersion"))(&version));
	IS(2708, version);
	OK(!dlsym(nccl, "ncclSend") || !dlsym(mccl, "mcclAllToAllv"));
	OK(dlsym(nccl, "ncclGetLastError") || dlsym(nccl, "ncclCommInitRankConfig") || dlsym(nccl, "ncclAlltoAll"));
	OK(dlsym(mccl, "mcclMemAlloc") || dlsym(mccl, "mcclCommWindowRegister") || dlsym(mccl, "mcclCommMcDevice"));
}

int main(int argc, char **argv) {
	alarm(60);
	CASE(movement) CASE(arithmetic) CASE(fp8) CASE(groups) CASE(misuse) CASE(mismatch) CASE(dead_peer)
	CASE(blocked) CASE(late) CASE(windows) CASE(null_window) CASE(failures) CASE(lone_average) CASE(versions)
	CASE(connecting) CASE(abort_under_free) CASE(registered) CASE(dropped_send) CASE(dropped_broadcast) CASE(sends_first)
	return 2;
}
