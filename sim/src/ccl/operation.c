// The rules for the arguments of operations on a stream.
#include "ccl.h"

enum { BFLOAT16_AND_AVERAGE_SINCE = 21003 };

const struct pattern *pattern_of(const struct request *operation) {
	static const struct pattern patterns[ALL_TO_ALL_V + 1] = {
		[ALL_REDUCE] = {.reduces = true},
		[REDUCE] = {.reduces = true, .to_root = true},
		[REDUCE_SCATTER] = {.reduces = true, .send_blocks = true},
		[BROADCAST] = {.from_root = true},
		[ALL_GATHER] = {.receive_blocks = true},
		[GATHER] = {.receive_blocks = true, .to_root = true},
		[SCATTER] = {.send_blocks = true, .from_root = true},
		[ALL_TO_ALL] = {.send_blocks = true, .receive_blocks = true},
	};
	return &patterns[operation->action];
}

struct range {
	address_t base;
	size_t size;
};

// footprint is what an operation reads, or writes, on this rank.
static struct range footprint(const struct comm *comm, const struct request *operation, bool written) {
	const struct pattern *pattern = pattern_of(operation);
	bool root_only = written ? pattern->to_root : pattern->from_root;
	if (operation->action == (written ? SEND : RECEIVE) || (root_only && operation->peer != comm->rank)) return (struct range){0};
	size_t blocks = (written ? pattern->receive_blocks : pattern->send_blocks) ? comm->ranks : 1;
	return (struct range){(address_t)(written ? operation->receive : operation->send), blocks * operation->count * type_size(operation->type)};
}

static enum buffer_state buffer_state_of(const struct comm *comm, struct range range) {
	return !range.size ? UNUSED_BUFFER : is_registered(comm, range.base, range.size) ? REGISTERED_BUFFER : PLAIN_BUFFER;
}

struct registered registered_of(const struct comm *comm, const struct request *operation) {
	return (struct registered){buffer_state_of(comm, footprint(comm, operation, false)), buffer_state_of(comm, footprint(comm, operation, true))};
}

static int mixed;

int mixed_calls(void) { return mixed; }

static bool collide(struct range a, struct range b) { return a.size && b.size && overlap(a.base, a.size, b.base, b.size); }

static int buffers_check(const struct comm *comm, const struct request *operation) {
	const struct pattern *pattern = pattern_of(operation);
	struct range read = footprint(comm, operation, false), written = footprint(comm, operation, true);
	size_t unit = type_size(operation->type), own_block = comm->rank * operation->count * unit;
	RULE((read.base || !read.size) && (written.base || !written.size), INVALID_ARGUMENT, "a buffer is NULL");
	RULE(!pattern->reduces || (read.base | written.base) % unit == 0, INVALID_ARGUMENT, "a buffer is not aligned to its type");
	if (!collide(read, written)) return OK;
	RULE(operation->action != ALL_TO_ALL || comm->ranks == 1, INVALID_ARGUMENT, "an all-to-all cannot run in place");
	RULE(read.base + pattern->send_blocks * own_block == written.base + pattern->receive_blocks * own_block, INVALID_ARGUMENT,
		"the buffers overlap, but not as an operation in place has them");
	return OK;
}

static int add_one(struct comm *comm, const struct request *operation) {
	RULE(operation->peer >= 0 && operation->peer < comm->ranks, INVALID_ARGUMENT, "there is no rank %d", operation->peer);
	RULE(operation->count <= DEVICE_MEMORY, INVALID_ARGUMENT, "the count %zu is more than a device holds", operation->count);
	TRY(buffers_check(comm, operation));
	struct registered buffers = registered_of(comm, operation);
	mixed += buffers.send && buffers.receive && buffers.send != buffers.receive;
	group_add(comm, operation);
	return OK;
}

static int add_messages(struct comm *comm, const struct request *v) {
	RULE(v->send_counts && v->send_offsets && v->receive_counts && v->receive_offsets, INVALID_ARGUMENT, "an array is NULL");
	struct request message = *v;
	EACH_RANK(peer, comm) {
		message.peer = peer;
		message.send = (const char *)v->send + v->send_offsets[peer] * type_size(v->type);
		message.receive = (const char *)v->receive + v->receive_offsets[peer] * type_size(v->type);
		message.action = SEND;
		if ((message.count = v->send_counts[peer])) TRY(add_one(comm, &message));
		message.action = RECEIVE;
		if ((message.count = v->receive_counts[peer])) TRY(add_one(comm, &message));
	}
	return OK;
}

int scaled_sum_make(struct comm *comm, const struct request *request) {
	RULE(request->out && request->memory, INVALID_ARGUMENT, "the scalar or the output is NULL");
	RULE(request->type >= FLOAT16 && request->type <= E5M2 && request->flags == SCALAR_ON_HOST, INVALID_ARGUMENT,
		"only a float scalar on the host is simulated");
	int index = 0;
	while (index < MAX_SCALED_SUMS && comm->scaled_sums[index].live) index++;
	RULE(index < MAX_SCALED_SUMS, INVALID_USAGE, "only %d scaled sums at a time are simulated", MAX_SCALED_SUMS);
	comm->scaled_sums[index] = (struct scaled_sum){.live = true, .type = request->type};
	memcpy(&comm->scaled_sums[index].scalar, request->memory, type_size(request->type));
	*(int *)request->out = SCALED_SUM + index;
	return OK;
}

static struct scaled_sum *scaled_sum_find(struct comm *comm, int op) {
	bool live = op >= SCALED_SUM && op < SCALED_SUM + MAX_SCALED_SUMS && comm->scaled_sums[op - SCALED_SUM].live;
	return live ? &comm->scaled_sums[op - SCALED_SUM] : NULL;
}

int scaled_sum_destroy(struct comm *comm, int op) {
	struct scaled_sum *made = scaled_sum_find(comm, op);
	RULE(made, INVALID_ARGUMENT, "the operator %d is built in, or is not live on this communicator", op);
	made->live = false;
	return OK;
}

static bool reduces_fp8(const struct library *library) {
	int compute = 100 * settings.compute_major + settings.compute_minor;
	for (size_t i = 0; i < COUNT(library->fp8_computes); i++)
		if (compute >= library->fp8_computes[i].least && compute < library->fp8_computes[i].before) return true;
	return false;
}

int operation_add(struct comm *comm, const struct request *operation) {
	int version = comm->library->version;
	bool recent = version >= BFLOAT16_AND_AVERAGE_SINCE;
	int last_type = version >= comm->library->fp8_since ? E5M2 : recent ? BFLOAT16 : FLOAT64;
	RULE(operation->type >= 0 && operation->type <= last_type, INVALID_ARGUMENT, "version %d has no type %d", version, operation->type);
	const struct scaled_sum *made = scaled_sum_find(comm, operation->op);
	RULE(!made || made->type == operation->type, INVALID_ARGUMENT, "the operator was made for type %d", made->type);
	RULE(made || (operation->op >= 0 && operation->op <= (recent ? AVERAGE : MINIMUM)), INVALID_ARGUMENT,
		"version %d has no operator %d", version, operation->op);
	RULE(!comm->library->quirky_average || comm->ranks > 1 || operation->type < E4M3 || operation->op < AVERAGE, INVALID_ARGUMENT,
		"one rank cannot average 8-bit floats");
	RULE(operation->type < E4M3 || !pattern_of(operation)->reduces || reduces_fp8(comm->library), INVALID_ARGUMENT,
		"compute capability %d.%d reduces no 8-bit floats in this encoding", settings.compute_major, settings.compute_minor);
	RULE(!comm->library->lone_all_to_all_hangs || comm->ranks > 1 || operation->action != ALL_TO_ALL, INVALID_USAGE,
		"an all-to-all of one rank hangs");
	if (comm->library->serial) TRY(serial_operation_check(comm, operation));
	struct stream *stream;
	DRIVER_TRY(stream_find(&stream, operation->stream));
	struct request copy = *operation; // the operator may be destroyed before the group ends
	if (made) copy.op = SCALED_SUM, copy.scalar = made->scalar;
	return operation->action == ALL_TO_ALL_V ? add_messages(comm, operation) : add_one(comm, &copy);
}

static bool is_copy_to_itself(const struct comm *comm, const struct request *receive, const struct request *send) {
	return receive->action == RECEIVE && send->action == SEND && receive->peer == comm->rank && send->peer == comm->rank &&
		receive->receive == send->send;
}

// changes leaves out the input of an operation that moves data in place, which keeps its bytes.
static bool changes(const struct comm *comm, const struct request *operation, struct range range) {
	struct range read = footprint(comm, operation, false), written = footprint(comm, operation, true);
	if (pattern_of(operation)->reduces || !collide(read, written)) return collide(written, range);
	if (read.size >= written.size) return false;
	struct range before = {written.base, read.base - written.base}, after = {read.base + read.size, written.size - before.size - read.size};
	return collide(before, range) || collide(after, range);
}

// The real libraries run a group's operations at once, so none may depend on another.
int operations_check(const struct batch *batch) {
	EACH_REQUEST(one, batch) {
		if (!is_operation(one)) continue;
		const struct comm *comm = comm_lookup(one->comm);
		EACH_REQUEST(other, batch) {
			if (other == one || other->comm != one->comm) continue;
			RULE(other->stream == one->stream, INVALID_USAGE, "several streams for one communicator in a group are not simulated");
			RULE(!comm->library->serial || one->action != other->action || one->peer != other->peer, INVALID_USAGE,
				"a batch has two messages that go the same way between two ranks");
			if (is_copy_to_itself(comm, one, other)) continue;
			RULE(!changes(comm, one, footprint(comm, other, false)) && !changes(comm, one, footprint(comm, other, true)), INVALID_USAGE,
				"%s writes memory that %s uses in the same group", one->symbol, other->symbol);
		}
	}
	return OK;
}
