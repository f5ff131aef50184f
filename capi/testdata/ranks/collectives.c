// Calls among ranks that succeed. Element i of rank r's input is 100 r + i.
#include "rank.h"

#define RUN(call) \
	do { \
		OK(call); \
		if (stream) OK(halyard_stream_wait(stream, TIMEOUT_MS)); \
	} while (0)
#define EACH(i, count) for (int i = 0; i < (count); i++)

static void every_collective(halyard_stream stream) {
	const int all = ranks * COUNT, root = ranks - 1, hundreds = 100 * ranks * (ranks - 1) / 2;
	const int next = (rank + 1) % ranks, previous = (rank + root) % ranks;
	const halyard_span send = numbers(all, 100 * rank), block = elements(send, 0, COUNT);
	const halyard_span ignored = halyard_host_span((void *)8, 8);
	halyard_span recv;

	RUN(halyard_all_reduce(comm, send, recv = numbers(all, -1), HALYARD_INT32, HALYARD_SUM, stream, TIMEOUT_MS));
	EACH(i, all) IS(hundreds + ranks * i, element(recv, i));
	RUN(halyard_reduce(comm, send, rank == root ? recv : ignored, HALYARD_INT32, HALYARD_MAX, root, stream, TIMEOUT_MS));
	if (rank == root) EACH(i, all) IS(100 * root + i, element(recv, i));
	RUN(halyard_reduce_scatter(comm, send, recv = numbers(COUNT, -1), HALYARD_INT32, HALYARD_MIN, stream, TIMEOUT_MS));
	EACH(i, COUNT) IS(rank * COUNT + i, element(recv, i));
	RUN(halyard_broadcast(comm, rank == root ? block : ignored, recv, HALYARD_INT32, root, stream, TIMEOUT_MS));
	EACH(i, COUNT) IS(100 * root + i, element(recv, i));
	RUN(halyard_scatter(comm, rank == root ? send : ignored, recv, HALYARD_INT32, root, stream, TIMEOUT_MS));
	EACH(i, COUNT) IS(100 * root + rank * COUNT + i, element(recv, i));
	RUN(halyard_all_gather(comm, block, recv = numbers(all, -1), HALYARD_INT32, stream, TIMEOUT_MS));
	EACH(i, all) IS(i / COUNT * 100 + i % COUNT, element(recv, i));
	RUN(halyard_all_to_all(comm, send, recv, HALYARD_INT32, stream, TIMEOUT_MS));
	EACH(i, all) IS(i / COUNT * 100 + rank * COUNT + i % COUNT, element(recv, i));
	RUN(halyard_gather(comm, block, rank == root ? recv : ignored, HALYARD_INT32, root, stream, TIMEOUT_MS));
	if (rank == root) EACH(i, all) IS(i / COUNT * 100 + i % COUNT, element(recv, i));

	// Rank r's part has r elements.
	halyard_part parts[MAX_RANKS], own[MAX_RANKS];
	EACH(r, ranks) parts[r] = (halyard_part){r * COUNT, r}, own[r] = (halyard_part){r * COUNT, rank};
	RUN(halyard_all_gather_v(comm, elements(send, 0, rank), recv = numbers(all, -50), parts, HALYARD_INT32, stream, TIMEOUT_MS));
	EACH(i, all) IS(i % COUNT < i / COUNT ? i / COUNT * 100 + i % COUNT : i - 50, element(recv, i));
	RUN(halyard_all_to_all_v(comm, send, parts, recv, own, HALYARD_INT32, stream, TIMEOUT_MS));
	EACH(r, ranks) EACH(i, rank) IS(100 * r + rank * COUNT + i, element(recv, r * COUNT + i));
	RUN(halyard_reduce_scatter_v(comm, send, parts, recv = numbers(rank, -1), HALYARD_INT32, HALYARD_SUM, stream, TIMEOUT_MS));
	EACH(i, rank) IS(hundreds + ranks * (rank * COUNT + i), element(recv, i));

	recv = numbers(COUNT, -1);
	if (rank == 0) RUN(halyard_send(comm, block, HALYARD_INT32, 1, stream, TIMEOUT_MS));
	if (rank == 1) RUN(halyard_recv(comm, recv, HALYARD_INT32, 0, stream, TIMEOUT_MS));
	IS(rank == 1 ? 2 : 1, element(recv, 2));
	const halyard_call ring[] = {
		{.size = sizeof *ring, .kind = HALYARD_RECV, .type = HALYARD_INT32, .peer = previous, .recv = recv},
		{.size = sizeof *ring, .kind = HALYARD_SEND, .type = HALYARD_INT32, .peer = next, .send = block},
	};
	RUN(halyard_comm_run(comm, ring, 2, stream, TIMEOUT_MS));
	EACH(i, COUNT) IS(100 * previous + i, element(recv, i));
	RUN(halyard_comm_run(comm, NULL, 0, stream, TIMEOUT_MS));
	RUN(halyard_barrier(comm, stream, HALYARD_FOREVER));

	if (halyard_comm_supports(comm, "pre_multiply") != HALYARD_OK) return;
	float value = 2;
	recv = numbers(1, 0);
	OK(halyard_copy(device, recv, halyard_host_span(&value, 4), 0));
	RUN(halyard_comm_run(comm, SIZED(halyard_call, .kind = HALYARD_ALL_REDUCE, .type = HALYARD_FLOAT32, .op = HALYARD_PREMUL_SUM, .send = recv, .recv = recv, .factor = 1.5),
	                     1, stream, TIMEOUT_MS));
	OK(halyard_copy(device, halyard_host_span(&value, 4), recv, 0));
	TRUE(value == 3 * ranks);
}

// The header's numbers are package ccl's: each type and operator must give its own answer.
static void types_and_operators(void) {
	const struct {
		uint32_t type, op;
		uint64_t length, first, others, result;
	} rows[] = {
		{HALYARD_INT8, HALYARD_MAX, 1, 0xff, 1, 1}, {HALYARD_UINT8, HALYARD_MAX, 1, 0xff, 1, 0xff},
		{HALYARD_INT16, HALYARD_MIN, 2, 0x8000, 1, 0x8000}, {HALYARD_UINT32, HALYARD_MIN, 4, 1u << 31, 1, 1},
		{HALYARD_INT64, HALYARD_MAX, 8, -1, 1, 1}, {HALYARD_UINT64, HALYARD_MAX, 8, -1, 1, -1},
		{HALYARD_FLOAT16, HALYARD_SUM, 2, 0x4000, 0x3c00, 0x4400}, {HALYARD_BFLOAT16, HALYARD_SUM, 2, 0x4000, 0x3f80, 0x4080},
		{HALYARD_FLOAT64, HALYARD_AVG, 8, 0x4010ull << 48, 0x3ff0ull << 48, 0x4000ull << 48}, {HALYARD_BOOL, HALYARD_SUM, 1, 1, 1, 1},
		{HALYARD_INT32, HALYARD_PROD, 4, 5, 3, 45}, {HALYARD_INT32, HALYARD_BIT_AND, 4, 5, 3, 1},
		{HALYARD_INT32, HALYARD_BIT_OR, 4, 5, 3, 7}, {HALYARD_INT32, HALYARD_BIT_XOR, 4, 5, 3, 5},
	};
	IS(3, ranks);
	EACH(i, (int)(sizeof rows / sizeof *rows)) {
		uint64_t result = 0;
		OK(halyard_all_reduce(comm, halyard_host_span(rank ? &rows[i].others : &rows[i].first, rows[i].length), halyard_host_span(&result, rows[i].length),
		                      rows[i].type, rows[i].op, 0, TIMEOUT_MS));
		IS(rows[i].result, result);
	}
}

void collectives(void) {
	join((halyard_job_options){.transport = getenv("TRANSPORT")});
	halyard_stream stream;
	OK(halyard_stream_create(device, HALYARD_STREAM_HIGH_PRIORITY, &stream));
	every_collective(0);
	every_collective(stream);
	if (!on_gpu()) types_and_operators();
	halyard_comm_info info = {.size = sizeof info};
	OK(halyard_comm_describe(comm, &info) || halyard_stream_close(stream));
	TRUE((int)info.rank == rank && (int)info.ranks == ranks && info.calls >= 26 && info.bytes > 0);
	printf("%s", info.library);
	leave();
}

void windows(void) {
	join((halyard_job_options){0});
	halyard_span span = {.length = 4096};
	halyard_window window;
	OK(halyard_comm_supports(comm, "window_register") || halyard_comm_alloc(comm, span.length, &span.buffer));
	INVALID("", halyard_window_register(comm, elements(span, 0, 512 + 512 * rank), 0, TIMEOUT_MS, &window));
	const uint32_t kinds[] = {0, HALYARD_WINDOW_ASYMMETRIC, HALYARD_WINDOW_LOCAL};
	EACH(i, 3) {
		OK(halyard_window_register(comm, span, kinds[i], TIMEOUT_MS, &window) || halyard_fill(device, span, rank + 1, 0));
		OK(halyard_all_reduce(comm, span, span, HALYARD_UINT8, HALYARD_SUM, 0, TIMEOUT_MS));
		IS(0x03030303, element(span, 1023));
		IS(kinds[i] == HALYARD_WINDOW_LOCAL ? HALYARD_ERROR_INVALID_ARGUMENT : HALYARD_OK, halyard_window_drain(window, TIMEOUT_MS));
		OK(halyard_window_close(window));
		STALE(halyard_window_close(window));
	}
	OK(halyard_buffer_close(span.buffer));
	leave();
}

void subgroups(void) {
	join((halyard_job_options){0});
	halyard_comm part, formed_comm = 0;
	halyard_group formed;
	halyard_comm_info info = {.size = sizeof info};
	if (rank != 1) {
		OK(halyard_group_form(group, "ends", (uint32_t[]){2, 0}, 2, TIMEOUT_MS, &formed));
		OK(halyard_comm_create(formed, device, TIMEOUT_MS, &formed_comm) || halyard_group_close(formed) || halyard_comm_describe(formed_comm, &info));
		IS(rank == 0, info.rank);
		IS(2, sum(formed_comm, rank));
		OK(halyard_comm_close(formed_comm));
	}
	OK(halyard_comm_split(comm, rank ? 7 : -1, -rank, TIMEOUT_MS, &part));
	IS(rank != 0, part != 0);

	// The part outlasts its job, at a device's address too.
	halyard_buffer_info place = {.size = sizeof place};
	const halyard_span span = numbers(1, rank);
	halyard_buffer pinned;
	halyard_stream stream;
	OK(halyard_buffer_describe(span.buffer, &place) || halyard_buffer_alloc(device, HALYARD_PINNED_MEMORY, 8, &pinned));
	OK(halyard_stream_create(device, 0, &stream) || halyard_barrier(comm, 0, TIMEOUT_MS) || halyard_job_close(job));
	job = 0;
	if (part) {
		const halyard_span at = halyard_device_span((void *)place.device_address, 4);
		OK(halyard_comm_describe(part, &info) || halyard_buffer_describe(pinned, &place));
		IS(2 - rank, info.rank);
		OK(halyard_all_gather(part, at, (halyard_span){pinned, 0, 8}, HALYARD_INT32, stream, TIMEOUT_MS) || halyard_stream_wait(stream, TIMEOUT_MS));
		OK(memcmp((void *)place.host_address, (int32_t[]){2, 1}, 8) || halyard_comm_close(part));
	}
	OK(halyard_stream_close(stream) || halyard_buffer_close(pinned));
	leave();
}

void posted(void) {
	join((halyard_job_options){0});
	const int other = 1 - rank;
	const halyard_span first = numbers(COUNT, -1), second = numbers(COUNT, -1);
	halyard_message messages[4];
	int32_t peer;
	OK(halyard_post_recv(comm, second, HALYARD_ANY_RANK, 2, &messages[0]) || halyard_post_recv(comm, first, other, 1, &messages[1]));
	IS(HALYARD_PENDING, halyard_message_wait(messages[0], 1, &peer));
	OK(halyard_barrier(comm, 0, TIMEOUT_MS));
	OK(halyard_post_send(comm, numbers(COUNT, 10 + rank), other, 1, &messages[2]) || halyard_post_send(comm, numbers(COUNT, 20 + rank), other, 2, &messages[3]));
	EACH(i, 4) {
		OK(halyard_message_wait(messages[i], TIMEOUT_MS, &peer));
		IS(other, peer);
		STALE(halyard_message_wait(messages[i], 0, NULL));
	}
	TRUE(element(first, 0) == 10 + other && element(second, 0) == 20 + other);

	settle();
	if (rank == 0) {
		OK(halyard_post_recv(comm, first, 1, 3, &messages[0]) || halyard_message_abort(messages[0], "no patience"));
		BLAMES(1, HALYARD_ERROR_ABORTED, halyard_message_wait(messages[0], 0, NULL));
	}
	BLAMES(1, HALYARD_ERROR_ABORTED, await_failure(comm));
	TRUE(strstr(halyard_last_error(), "no patience"));
	leave();
}

void forgotten_messages(void) {
	enum { MANY = 5000 };
	static halyard_message unmatched[MANY];
	halyard_message delivered, later;
	halyard_comm second;
	int32_t peer;
	join((halyard_job_options){0});
	OK(halyard_comm_create(group, device, TIMEOUT_MS, &second));
	OK(halyard_post_send(second, (halyard_span){0}, 1 - rank, 0, &delivered) || halyard_post_recv(second, (halyard_span){0}, 1 - rank, 0, &later));
	OK(halyard_message_wait(later, TIMEOUT_MS, NULL) || halyard_barrier(comm, 0, TIMEOUT_MS));
	EACH(i, MANY) OK(halyard_post_recv(second, (halyard_span){0}, HALYARD_ANY_RANK, 1, &unmatched[i]));
	OK(halyard_barrier(comm, 0, TIMEOUT_MS) || halyard_comm_close(second));
	OK(halyard_message_wait(delivered, 0, &peer));
	IS(1 - rank, peer);
	EACH(i, 10) {
		const halyard_status status = halyard_message_wait(unmatched[i], 0, NULL);
		TRUE(status < 0 && status != HALYARD_ERROR_STALE_HANDLE);
	}

	OK(halyard_post_recv(comm, (halyard_span){0}, 1 - rank, 0, &later) || halyard_barrier(comm, 0, TIMEOUT_MS));
	leave();
	int kept = 0;
	EACH(i, MANY) kept += halyard_message_wait(unmatched[i], 0, NULL) != HALYARD_ERROR_STALE_HANDLE;
	TRUE(kept > 4000 && kept < 4096);
	const halyard_status status = halyard_message_wait(later, 0, NULL);
	TRUE(status < 0 && status != HALYARD_ERROR_STALE_HANDLE);
}
