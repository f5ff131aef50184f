// The work that a group leaves on a stream. Calls that do not match, a dead peer and an
// asynchronous error all make it wait until it is aborted, and then it ends with no error.
#include "ccl.h"

enum { STOPPED = -1, LONGEST_EAGER = 64 << 10 };
enum { SHORT_AVERAGE_SINCE = 21900, SHORT_AVERAGE_BEFORE = 22907, LATE_SCALING_SINCE = 23003 };

struct kernel {
	struct comm *comm;
	bool captured; // it is a graph's node, of which only copies run
	unsigned number;
	struct batch operations;
};

static bool is_stopped(const struct comm *comm) { return comm->stopping || comm->device->sticky || serial_kernel_is_late(comm); }
static size_t bytes_of(const struct request *operation) { return operation->count * type_size(operation->type); }

static struct label label_of(const struct request *operation) {
	if (!is_collective(operation)) return (struct label){.count = operation->count, .action = SEND, .type = operation->type};
	return (struct label){operation->count, operation->action, operation->type, operation->op, operation->peer};
}

static bool has_piece_for(const struct comm *comm, enum traffic traffic, int from, const struct request *operation) {
	const struct channel *channel = team_channel(comm, traffic, from, comm->rank);
	struct label label = label_of(operation);
	return LOAD(channel->full) && !memcmp(&channel->label, &label, sizeof label) && !(channel->eager && team_has_dropped(comm, from));
}

// A short send to another rank, or a short broadcast on its root, ends while its data is still the sender's.
static bool is_eager(const struct comm *comm, const struct request *operation) {
	bool own = operation->peer == comm->rank;
	return (own ? operation->action == BROADCAST : operation->action == SEND) && bytes_of(operation) <= LONGEST_EAGER &&
		registered_of(comm, operation).send != REGISTERED_BUFFER && offered("eager_send") && !comm->library->serial;
}

static int post(struct comm *comm, enum traffic traffic, int to, const struct request *operation, size_t offset, size_t size) {
	struct channel *channel = team_channel(comm, traffic, comm->rank, to);
	TRY(device_load(comm->device, channel->bytes, (address_t)operation->send + offset, size));
	channel->label = label_of(operation);
	channel->registered = registered_of(comm, operation);
	channel->scalar = operation->scalar;
	channel->eager = is_eager(comm, operation);
	STORE(channel->full, true);
	team_wake(comm, to);
	return OK;
}

static void release(struct comm *comm, enum traffic traffic, int from) {
	STORE(team_channel(comm, traffic, from, comm->rank)->full, false);
	team_wake(comm, from);
}

static bool has_registered(struct registered buffers) { return buffers.send == REGISTERED_BUFFER || buffers.receive == REGISTERED_BUFFER; }
static bool differ(enum buffer_state a, enum buffer_state b) { return a && b && a != b; }

// If one rank passes registered buffers, all must. The result is undefined otherwise, so the work goes on.
static void registration_check(const struct comm *comm, enum traffic traffic, int from, const struct request *operation) {
	struct registered own = registered_of(comm, operation), theirs = team_channel(comm, traffic, from, comm->rank)->registered;
	if (from == comm->rank || !operation->count) return;
	if (has_registered(own) != has_registered(theirs) || differ(own.send, theirs.send) || differ(own.receive, theirs.receive))
		violation(OK, "ranks %d and %d differ in which of their buffers are registered", comm->rank, from);
}

// await_team waits for a piece of the operation from every rank or, with none, for room to all.
static int await_team(struct comm *comm, const struct request *operation) {
	for (int rank = 0; rank < comm->ranks;) {
		unsigned wakes = LOAD(own_state(comm)->wakes);
		if (is_stopped(comm)) return STOPPED;
		bool ready = operation ? has_piece_for(comm, COLLECTIVES, rank, operation)
							   : !LOAD(team_channel(comm, COLLECTIVES, comm->rank, rank)->full);
		if (ready && !comm->error)
			rank++;
		else
			team_sleep(comm, wakes);
	}
	return OK;
}

static bool flows(const struct request *operation, int from, int to) {
	const struct pattern *pattern = pattern_of(operation);
	return (!pattern->from_root || from == operation->peer) && (!pattern->to_root || to == operation->peer);
}

static struct scaling scaling_of(const struct comm *comm, const struct request *operation, const void *const *scalars) {
	if (operation->op >= SCALED_SUM) return (struct scaling){.scalars = scalars};
	return (struct scaling){.late = comm->library->quirky_average && comm->library->version >= LATE_SCALING_SINCE &&
			operation->action == REDUCE_SCATTER && operation->type != FLOAT64 && in_symmetric_window(comm, operation->send)};
}

// bytes_written leaves out the end of one rank's float average, where a release rounds each block's share down.
static size_t bytes_written(const struct comm *comm, const struct request *operation) {
	size_t total = bytes_of(operation);
	int version = comm->library->version;
	if (!comm->library->quirky_average || version < SHORT_AVERAGE_SINCE || version >= SHORT_AVERAGE_BEFORE) return total;
	if (comm->ranks > 1 || operation->op < AVERAGE || operation->type < FLOAT16 || !total) return total;
	size_t blocks = smaller(32, round_up(total, 16 << 10) / (16 << 10));
	return smaller(total, blocks * round_up(operation->count / blocks * type_size(operation->type), 16));
}

// The fold starts at another rank each time, so equal inputs need not give equal bits.
static int store_reduced(struct comm *comm, const struct request *operation, size_t offset, size_t size) {
	static _Alignas(64) char result[PIECE_SIZE];
	const void *inputs[MAX_DEVICES], *scalars[MAX_DEVICES];
	if (!flows(operation, comm->rank, comm->rank)) return OK;
	EACH_RANK(i, comm) {
		const struct channel *channel = team_channel(comm, COLLECTIVES, (i + comm->rounds) % comm->ranks, comm->rank);
		inputs[i] = channel->bytes;
		scalars[i] = &channel->scalar;
	}
	reduce(result, inputs, comm->ranks, size / type_size(operation->type), operation->type,
		operation->op >= SCALED_SUM ? AVERAGE : operation->op, scaling_of(comm, operation, scalars));
	return device_store(comm->device, (address_t)operation->receive + offset, result, size);
}

static int store_copied(struct comm *comm, const struct request *operation, size_t offset, size_t size) {
	size_t stride = pattern_of(operation)->receive_blocks ? bytes_of(operation) : 0;
	EACH_RANK(from, comm)
		TRY(device_store(comm->device, (address_t)operation->receive + from * stride + offset,
			team_channel(comm, COLLECTIVES, from, comm->rank)->bytes, flows(operation, from, comm->rank) ? size : 0));
	return OK;
}

static int await_answers(struct comm *comm) {
	if (!comm->unanswered.count) return OK;
	TRY(await_team(comm, &comm->unanswered));
	EACH_RANK(from, comm) release(comm, COLLECTIVES, from);
	comm->unanswered.count = 0;
	return OK;
}

// await_eager holds a kernel back until what earlier ones sent has been taken. So a program that
// needs the library to buffer still deadlocks.
static int await_eager(struct comm *comm) {
	for (int rank = 0; rank < comm->ranks;) {
		unsigned wakes = LOAD(own_state(comm)->wakes);
		if (is_stopped(comm)) return STOPPED;
		if (LOAD(team_channel(comm, MESSAGES, comm->rank, rank)->full))
			team_sleep(comm, wakes);
		else
			rank++;
	}
	return await_answers(comm);
}

// Every rank hears from every rank, if only a label, so that a mismatch stops them all.
static int run_collective(struct comm *comm, const struct request *operation) {
	const struct pattern *pattern = pattern_of(operation);
	size_t total = bytes_written(comm, operation), stride = pattern->send_blocks ? total : 0;
	TRY(await_answers(comm));
	for (size_t done = 0, size; done < total; done += size, comm->rounds++) {
		size = smaller(total - done, PIECE_SIZE);
		TRY(await_team(comm, NULL));
		EACH_RANK(to, comm) TRY(post(comm, COLLECTIVES, to, operation, to * stride + done, flows(operation, comm->rank, to) ? size : 0));
		if (is_eager(comm, operation)) {
			comm->unanswered = *operation;
			return store_copied(comm, operation, 0, size);
		}
		TRY(await_team(comm, operation));
		if (!done) EACH_RANK(from, comm) registration_check(comm, COLLECTIVES, from, operation);
		TRY((pattern->reduces ? store_reduced : store_copied)(comm, operation, done, size));
		EACH_RANK(from, comm) release(comm, COLLECTIVES, from);
	}
	return OK;
}

struct message {
	size_t done;
	bool posted, finished;
};

// A send that is not eager ends only when its last piece has been received.
static int send_step(struct comm *comm, const struct request *operation, struct message *message) {
	if (LOAD(team_channel(comm, MESSAGES, comm->rank, operation->peer)->full)) return OK;
	size_t offset = message->done, size = smaller(bytes_of(operation) - offset, PIECE_SIZE);
	if ((message->finished = message->posted && !size)) return OK;
	message->posted = true;
	message->done += size;
	message->finished = is_eager(comm, operation);
	return post(comm, MESSAGES, operation->peer, operation, offset, size);
}

static int receive_step(struct comm *comm, const struct request *operation, struct message *message) {
	struct channel *channel = team_channel(comm, MESSAGES, operation->peer, comm->rank);
	if (!has_piece_for(comm, MESSAGES, operation->peer, operation)) return OK;
	if (!message->done) registration_check(comm, MESSAGES, operation->peer, operation);
	size_t size = smaller(bytes_of(operation) - message->done, PIECE_SIZE);
	TRY(device_store(comm->device, (address_t)operation->receive + message->done, channel->bytes, size));
	message->done += size;
	message->finished = message->done == bytes_of(operation);
	release(comm, MESSAGES, operation->peer);
	return OK;
}

// Messages advance together, but those on one channel in order.
static int run_messages(struct comm *comm, const struct batch *operations, struct message *messages) {
	for (;;) {
		unsigned wakes = LOAD(own_state(comm)->wakes), busy[2] = {0};
		if (is_stopped(comm)) return STOPPED;
		EACH_REQUEST(operation, operations) {
			struct message *message = &messages[operation - operations->requests];
			bool sends = operation->action == SEND;
			if (is_collective(operation) || message->finished || (busy[sends] & BIT(operation->peer))) continue;
			if (!comm->error) TRY((sends ? send_step : receive_step)(comm, operation, message));
			if (!message->finished) busy[sends] |= BIT(operation->peer);
		}
		if (!busy[0] && !busy[1]) return OK;
		team_sleep(comm, wakes);
	}
}

static int run_operations(struct comm *comm, const struct batch *operations) {
	TRY(await_eager(comm));
	EACH_REQUEST(operation, operations)
		if (is_collective(operation)) TRY(run_collective(comm, operation));
	struct message *messages = zeroed(operations->count * sizeof *messages);
	int code = run_messages(comm, operations, messages);
	free(messages);
	return code;
}

// A communicator's kernels run in the order of their calls, whatever their streams.
static int kernel_run(__attribute__((unused)) struct device *device, struct work *work) {
	struct kernel *kernel = work->argument;
	struct comm *comm = kernel->comm;
	while (comm->finished != kernel->number && !comm->stopping && !comm->device->sticky) await(&progress);
	comm->kernel_began = milliseconds_now();
	progress_inject_error(comm);
	int code = run_operations(comm, &kernel->operations);
	return code == STOPPED ? OK : code;
}

static void kernel_finish(struct work *work) {
	struct kernel *kernel = work->argument;
	if (kernel->captured)
		kernel->comm->captured--;
	else
		kernel->comm->finished++;
	pthread_cond_broadcast(&progress);
	batch_clear(&kernel->operations);
	free(kernel);
}

static void kernel_copy(struct work *work) {
	const struct kernel *node = work->argument;
	struct kernel *kernel = work->argument = zeroed(sizeof *kernel);
	*kernel = (struct kernel){.comm = node->comm, .number = node->comm->launched++};
	EACH_REQUEST(operation, &node->operations) batch_add(&kernel->operations, operation);
}

// kernel_enqueue empties the batch.
int kernel_enqueue(struct comm *comm, struct batch *operations) {
	struct stream *stream;
	DRIVER_TRY(stream_find(&stream, operations->requests->stream));
	struct kernel *kernel = zeroed(sizeof *kernel);
	*kernel = (struct kernel){comm, is_captured(stream), comm->launched, *operations};
	*(kernel->captured ? &comm->captured : &comm->launched) += 1;
	*operations = (struct batch){0};
	stream_submit(stream, (struct work){.run = kernel_run, .finish = kernel_finish, .copy = kernel_copy, .argument = kernel});
	return OK;
}
