// Ranks that stall, differ, die or are interrupted.
#include <spawn.h>

#include "rank.h"

static halyard_status reduce(halyard_span span, int64_t timeout_ms) {
	return halyard_all_reduce(comm, span, span, HALYARD_INT32, HALYARD_SUM, 0, timeout_ms);
}

static void rebuild(void) {
	const halyard_comm failed = comm;
	OK(halyard_job_rebuild(job, TIMEOUT_MS));
	STALE(halyard_comm_check(failed));
	describe();
	IS(ranks, sum(comm, 1));
}

void timeout(void) {
	join((halyard_job_options){.transport = getenv("TRANSPORT")});
	const halyard_span span = numbers(COUNT, 0);
	IS(ranks, sum(comm, 1));
	settle();
	if (rank == 0) BLAMES(1, HALYARD_ERROR_TIMEOUT, reduce(span, 200));
	else BLAMES(1, HALYARD_ERROR_ABORTED, await_failure(comm));
	BLAMES(1, HALYARD_ERROR_ABORTED, reduce(span, TIMEOUT_MS));
	rebuild();
	leave();
}

void mismatch(void) {
	join((halyard_job_options){.transport = getenv("TRANSPORT")});
	BLAMES(1, HALYARD_ERROR_ABORTED, reduce(numbers(rank == 1 ? COUNT + 1 : COUNT, 0), TIMEOUT_MS));
	rebuild();
	leave();
}

static void expect_grown(void) {
	halyard_group_info info = {.size = sizeof info};
	OK(halyard_group_describe(group, &info));
	TRUE(info.ranks == 3 && info.epoch == 2 && info.machines == 1);
	IS(3, sum(comm, rank));
	OK(halyard_barrier(comm, 0, TIMEOUT_MS));
	leave();
}

void newcomer(void) {
	OK(unsetenv("HALYARD_RANK") || unsetenv("HALYARD_SIZE"));
	join((halyard_job_options){.join = 1});
	IS(2, rank);
	expect_grown();
}

void kill_shrink_grow(void) {
	join((halyard_job_options){0});
	halyard_message message;
	const halyard_span span = numbers(COUNT, 0);
	OK(halyard_post_recv(comm, numbers(1, 0), 1, 0, &message));
	IS(3, sum(comm, 1));
	if (rank == 1) {
		for (int other = 0; other < 3; other += 2) OK(halyard_recv(comm, span, HALYARD_INT32, other, 0, TIMEOUT_MS));
		raise(SIGKILL);
	}
	const halyard_status sent = halyard_send(comm, span, HALYARD_INT32, 1, 0, TIMEOUT_MS);
	TRUE(sent == HALYARD_OK || sent == HALYARD_ERROR_PEER_LOST);
	BLAMES(1, HALYARD_ERROR_PEER_LOST, reduce(span, HALYARD_FOREVER));
	BLAMES(1, HALYARD_ERROR_PEER_LOST, halyard_message_wait(message, HALYARD_FOREVER, NULL));

	int32_t previous;
	OK(halyard_job_shrink(job, TIMEOUT_MS));
	describe();
	OK(halyard_group_previous_rank(group, 1, &previous));
	TRUE(ranks == 2 && previous == 2 && sum(comm, 1) == 2);
	OK(halyard_group_previous_rank(group, UINT32_MAX, &previous));
	IS(-1, previous);

	IS(rank ? HALYARD_ERROR_ABORTED : HALYARD_ERROR_TIMEOUT, halyard_job_grow(job, 3, rank ? TIMEOUT_MS : 50));
	IS(2, sum(comm, 1));
	pid_t child = 0;
	if (rank == 0) OK(posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){"program", "newcomer", NULL}, environ));
	OK(halyard_job_grow(job, 3, TIMEOUT_MS));
	describe();
	expect_grown();
	if (child) OK(status_of(child, 0));
}

void interrupts(void) {
	join((halyard_job_options){.transport = getenv("TRANSPORT")});
	const halyard_span span = numbers(COUNT, 0);
	halyard_message message;
	if (rank == 0) {
		OK(halyard_post_recv(comm, numbers(1, 0), 1, 0, &message));
		INTERRUPTED(halyard_message_wait(message, HALYARD_FOREVER, NULL));
		OK(halyard_comm_check(comm));
	}
	// The first call of a GPU's library waits to connect, and the later ones for their stream.
	for (int round = 0; round < 3; round++) {
		settle();
		if (rank == 0) INTERRUPTED(round < 2 ? reduce(span, HALYARD_FOREVER) : halyard_recv(comm, span, HALYARD_INT32, 1, 0, TIMEOUT_MS));
		BLAMES(0, HALYARD_ERROR_ABORTED, await_failure(comm));
		rebuild();
	}
	leave();
}

void set_up_interrupts(void) {
	halyard_job lonely;
	char name[128];
	sprintf(name, "%s-%s", getenv("HALYARD_JOB"), getenv("HALYARD_RANK"));
	halyard_job_options options = {.size = sizeof options, .ranks = 2, .name = name, .backend = "host"};
	INTERRUPTED(halyard_job_join(&options, HALYARD_FOREVER, &lonely));
	IS(HALYARD_ERROR_TIMEOUT, halyard_job_join(&options, 50, &lonely));

	join((halyard_job_options){0});
	uint64_t made;
	if (rank == 0) INTERRUPTED(halyard_group_form(group, "never", (uint32_t[]){0, 1}, 2, HALYARD_FOREVER, &made));
	IS(2, sum(comm, 1));
	halyard_group pair;
	OK(halyard_group_form(group, "pair", (uint32_t[]){0, 1}, 2, TIMEOUT_MS, &pair));
	if (rank == 0) INTERRUPTED(halyard_comm_create(pair, device, HALYARD_FOREVER, &made));
	IS(2, sum(comm, 1));
	OK(halyard_group_close(pair));
	leave();
}

void forks(void) {
	join((halyard_job_options){0});
	const halyard_span span = numbers(COUNT, 0);
	const pid_t child = fork();
	if (!child) {
		halyard_buffer buffer = 1;
		REFUSED(HALYARD_ERROR_FORKED, "spawn", reduce(span, HALYARD_FOREVER));
		IS(HALYARD_ERROR_FORKED, halyard_buffer_alloc(device, HALYARD_DEVICE_MEMORY, 8, &buffer));
		IS(0, buffer);
		IS(HALYARD_ERROR_FORKED, halyard_thread_set_interrupt(NULL, NULL));
		IS(HALYARD_ERROR_FORKED, halyard_job_close(job));
		exit(0);
	}
	OK(status_of(child, 0));
	IS(ranks, sum(comm, 1));
	leave();
}
