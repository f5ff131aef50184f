// How the ranks of a communicator meet, and the memory that they share. Rank 0 makes it, and
// says where it is on an abstract socket named by the unique id, so a kill leaves nothing.
#include <errno.h>
#include <linux/futex.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "ccl.h"

enum { TOKEN_SIZE = 16 };

// An id is a random token over and over, so a caller that cuts it short is found out.
static char id_byte(const struct unique_id *id, size_t index) { return id->bytes[index % TOKEN_SIZE] + index + vendor.pci_domain; }

int unique_id_make(struct unique_id *id) {
	RULE(id, INVALID_ARGUMENT, "there is nowhere to answer");
	if (getrandom(id->bytes, TOKEN_SIZE, 0) != TOKEN_SIZE) return SYSTEM_ERROR;
	for (size_t i = TOKEN_SIZE; i < sizeof id->bytes; i++) id->bytes[i] = id_byte(id, i);
	return OK;
}

bool unique_id_valid(const struct unique_id *id) {
	for (size_t i = TOKEN_SIZE; i < sizeof id->bytes; i++)
		if (id->bytes[i] != id_byte(id, i)) return false;
	return true;
}

static void hang_up(struct comm *comm) {
	if (comm->socket >= 0) close(comm->socket);
	comm->socket = -1;
}

static bool socket_open(struct comm *comm) {
	struct sockaddr_un address = {AF_UNIX, "\0halyard-sim-"};
	memcpy(address.sun_path + sizeof address.sun_path - TOKEN_SIZE, comm->unique_id.bytes, TOKEN_SIZE);
	comm->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (comm->rank) return !connect(comm->socket, (struct sockaddr *)&address, sizeof address);
	return !bind(comm->socket, (struct sockaddr *)&address, sizeof address) && !listen(comm->socket, MAX_DEVICES);
}

static int host(struct comm *comm) {
	if (!comm->backing) {
		size_t size = sizeof(struct team) + TRAFFIC_KINDS * comm->ranks * comm->ranks * sizeof(struct channel);
		if (!socket_open(comm) || backing_create(&comm->backing, size, -1)) return SYSTEM_ERROR;
		((struct team *)comm->backing->bytes)->ranks = comm->ranks;
	}
	for (int guest; (guest = accept4(comm->socket, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(guest))
		send(guest, &comm->backing->locator, sizeof comm->backing->locator, MSG_NOSIGNAL);
	return OK;
}

static int visit(struct comm *comm) {
	if (comm->backing) return OK;
	if (comm->socket >= 0 || socket_open(comm)) {
		struct locator locator;
		ssize_t got = recv(comm->socket, &locator, sizeof locator, 0);
		if (got < 0 && errno == EAGAIN) return IN_PROGRESS;
		if (got == sizeof locator) comm->backing = backing_locate(locator);
	}
	hang_up(comm);
	return comm->backing ? OK : IN_PROGRESS;
}

static int sit(struct comm *comm) {
	struct team *team = (struct team *)comm->backing->bytes;
	RULE(team->ranks == comm->ranks, INVALID_ARGUMENT, "rank 0 says that there are %d ranks, not %d", team->ranks, comm->ranks);
	RULE(!__atomic_test_and_set(&team->states[comm->rank].claimed, __ATOMIC_SEQ_CST), INVALID_ARGUMENT,
		"rank %d has joined already", comm->rank);
	comm->team = team;
	own_state(comm)->physical = comm->device->physical;
	own_state(comm)->process = getpid();
	if (comm->library->version < LAZY_COLLECTIVES_SINCE) own_state(comm)->routes.algorithms = ~0u;
	STORE(own_state(comm)->taken, true);
	return OK;
}

int team_join(struct comm *comm) {
	TRY(comm->rank ? visit(comm) : host(comm));
	if (!comm->team) TRY(sit(comm));
	struct rank_state *states = comm->team->states;
	EACH_RANK(rank, comm)
		if (!LOAD(states[rank].taken)) return IN_PROGRESS;
	hang_up(comm);
	EACH_RANK(rank, comm)
		for (int other = 0; other < rank; other++)
			RULE(states[rank].physical != states[other].physical, INVALID_USAGE,
				"Duplicate GPU detected: ranks %d and %d are on the same device", other, rank);
	comm->joined = true;
	return OK;
}

void team_leave(struct comm *comm) {
	if (comm->team) STORE(own_state(comm)->leaving, true);
	hang_up(comm);
	backing_drop(comm->backing);
}

// Over the network, which this variable forces on one machine, eager pieces also die with their sender.
bool team_has_dropped(const struct comm *comm, int rank) {
	const struct rank_state *state = &comm->team->states[rank];
	if (LOAD(state->dropped)) return true;
	if (strcmp(getenv("NCCL_SHM_DISABLE") ?: "", "1")) return false;
	char program[32];
	snprintf(program, sizeof program, "/proc/%d/exe", state->process);
	return access(program, F_OK);
}

struct channel *team_channel(const struct comm *comm, enum traffic traffic, int from, int to) {
	return &comm->team->channels[(traffic * comm->ranks + from) * comm->ranks + to];
}

void team_wake(const struct comm *comm, int rank) {
	unsigned *wakes = &comm->team->states[rank].wakes;
	__atomic_add_fetch(wakes, 1, __ATOMIC_SEQ_CST);
	syscall(SYS_futex, wakes, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

// team_sleep sleeps while this rank's wake counter has that value, but briefly: a failing device wakes nobody.
void team_sleep(const struct comm *comm, unsigned wakes) {
	unlock();
	syscall(SYS_futex, &own_state(comm)->wakes, FUTEX_WAIT, wakes, &(struct timespec){.tv_nsec = 20 * 1000 * 1000}, NULL, 0);
	lock();
}
