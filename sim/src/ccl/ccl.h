// The core of all collective libraries. It lies in the simulated driver, whose lock, streams,
// memory and planned failures it shares. Its functions return the libraries' result codes.
#ifndef HALYARD_SIM_CCL_H
#define HALYARD_SIM_CCL_H

#include "request.h"

#define DRIVER_TRY(call) TRY((call) ? DRIVER_ERROR : OK)

// Words in a team's memory are read and written across processes.
#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_SEQ_CST)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_SEQ_CST)

struct batch {
	struct request *requests;
	size_t count;
};

#define EACH_REQUEST(item, batch) \
	for (struct request *item = (batch)->requests; item != (batch)->requests + (batch)->count; item++)

static inline bool is_collective(const struct request *request) { return request->action < SEND; }
static inline bool is_operation(const struct request *request) { return request->action <= ALL_TO_ALL_V; }

enum { MAX_SCALED_SUMS = 8 }; // few, so that a leak shows

struct comm {
	struct comm *next;
	void *id; // never reused
	const struct library *library;
	struct device *device;
	int rank, ranks;
	bool blocking, joined, finalized, aborted;
	bool stopping, revoked; // its kernels end early only while it is stopping, or aborted
	int error;         // asynchronous, and for good
	int waiters;       // threads that are blocked in a call
	const void *group; // the open group that holds requests for it
	pthread_t maker;

	struct batch pending; // what keeps it in progress
	size_t settled;       // how many of those are done
	double due, call_began, kernel_began;
	bool late;                   // whether the late part has yet to meet the planned failures
	enum { UNPREPARED, PREPARING, PREPARED } preparation; // of memory for what is pending; PREPARING holds the device
	unsigned launched, finished; // kernels
	unsigned captured;           // kernels in live graphs, for which its end waits
	unsigned windows;            // registered so far
	unsigned rounds;             // pieces of collectives so far
	struct request unanswered;   // a broadcast that ended on its root before the others came, if the count is not 0

	struct scaled_sum {
		bool live;
		int type;
		uint64_t scalar;
	} scaled_sums[MAX_SCALED_SUMS];

	struct unique_id unique_id;
	int socket;
	struct backing *backing;
	struct team *team;
};

static inline bool has_kernels(const struct comm *comm) { return comm->launched != comm->finished || comm->captured; }

// entry.c

int planned_failure(const char *symbol, bool counted);
void note_violation(const char *before);

// group.c

void batch_add(struct batch *batch, const struct request *request);
void batch_clear(struct batch *batch);
bool group_is_open(void);
bool group_is_ours(const struct comm *comm);
void group_start(void);
void group_add(struct comm *comm, const struct request *request);
void group_fail(int code);
int group_end(void); // releases the lock

// comm.c

extern struct comm *comms;

int comm_new(struct comm **out, const struct library *library, const struct request *request);
struct comm *comm_lookup(const void *id);
int comm_destroy(struct comm *comm); // releases the lock
int comm_abort(struct comm *comm);   // releases the lock
int comm_revoke(struct comm *comm, const struct request *request);
int comm_shrink(struct comm *comm, const struct request *request); // releases the lock
void comm_free(struct comm *comm);

// progress.c

void progress_begin(struct comm *comm);
void progress_make(struct comm *comm);
void progress_end(struct comm *comm);
void progress_inject_error(struct comm *comm);
int progress_poll(struct comm *comm);

// team.c

enum { PIECE_SIZE = 128 << 10 };
enum traffic { COLLECTIVES, MESSAGES, TRAFFIC_KINDS };

// Only calls with equal labels meet.
struct label {
	size_t count;
	int action, type, op, root;
};

// What one rank's call makes of registration, for each of its buffers.
enum buffer_state { UNUSED_BUFFER, PLAIN_BUFFER, REGISTERED_BUFFER };
struct registered {
	enum buffer_state send, receive;
};

// Routes are what a rank has connected, or needs to.
struct routes {
	unsigned algorithms;
	unsigned sends_to, receives_from; // ranks
};

// A channel carries one piece at a time from one rank to another.
struct channel {
	bool full;
	bool eager; // the sender's kernel does not wait for it to be taken
	struct label label;
	struct registered registered;
	uint64_t scalar; // the sender's, in a scaled sum
	_Alignas(64) char bytes[PIECE_SIZE];
};

// A rank's shared state. Other ranks write only its wake counter.
struct rank_state {
	unsigned wakes;
	bool claimed, taken, leaving;
	bool dropped; // it has given up its eager pieces
	int physical, process;
	struct routes routes;
	unsigned windows;
	size_t window_sizes[2]; // of the last two, since a peer may be one behind
};

struct team {
	int ranks;
	struct rank_state states[MAX_DEVICES];
	struct channel channels[];
};

#define EACH_RANK(rank, comm) for (int rank = 0; rank < (comm)->ranks; rank++)

static inline struct rank_state *own_state(const struct comm *comm) { return &comm->team->states[comm->rank]; }

int unique_id_make(struct unique_id *id);
bool unique_id_valid(const struct unique_id *id);
int team_join(struct comm *comm);
void team_leave(struct comm *comm);
bool team_has_dropped(const struct comm *comm, int rank);
struct channel *team_channel(const struct comm *comm, enum traffic traffic, int from, int to);
void team_wake(const struct comm *comm, int rank);
void team_sleep(const struct comm *comm, unsigned wakes); // releases the lock

// connect.c

enum { LAZY_COLLECTIVES_SINCE = 22203 };

struct routes routes_needed(const struct comm *comm, const struct batch *operations);
bool routes_are_new(const struct comm *comm, struct routes needed);
bool routes_connect(struct comm *comm, struct routes needed);

// operation.c

// A pattern says where a collective's data goes.
struct pattern {
	bool from_root, to_root;
	bool send_blocks, receive_blocks; // whether the buffer has a block for each rank
	bool reduces;
};

const struct pattern *pattern_of(const struct request *operation);
struct registered registered_of(const struct comm *comm, const struct request *operation);
int scaled_sum_make(struct comm *comm, const struct request *request);
int scaled_sum_destroy(struct comm *comm, int op);
int operation_add(struct comm *comm, const struct request *operation);
int operations_check(const struct batch *batch);

// serial.c

bool serial_call_is_late(const struct comm *comm);
bool serial_kernel_is_late(const struct comm *comm);
int serial_turn_check(void);
int serial_operation_check(const struct comm *comm, const struct request *operation);
int serial_destroy(struct comm *comm); // releases the lock

// kernel.c

int kernel_enqueue(struct comm *comm, struct batch *operations);

// reduce.c

size_t type_size(int type);
// Scaling says how an average of floats is scaled: by each input's scalar or else 1 / ranks, and
// before the sum or after it.
struct scaling {
	const void *const *scalars;
	bool late;
};

void reduce(void *result, const void *const *inputs, int ranks, size_t count, int type, int op, struct scaling scaling);

// register.c

int library_allocate(const struct library *library, void **out, size_t size);
int library_free(void *memory);
int registration_open(struct comm *comm, const struct request *request);
int window_check(const struct comm *comm, const struct request *request);
int window_open(struct comm *comm, const struct request *request);
bool in_symmetric_window(const struct comm *comm, const void *memory);
bool is_registered(const struct comm *comm, address_t base, size_t size);
bool registrations_map(const struct comm *comm, const struct batch *operations);
int record_close(struct comm *comm, void *handle, bool window);
int records_drop(const struct comm *comm);
void windows_leak(const struct comm *comm);

#endif
