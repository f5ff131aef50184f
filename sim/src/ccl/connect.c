// Connections are made on first use: for each algorithm, and for each direction between two ranks.
#include "ccl.h"

enum algorithm { RING, TREE, PAT, NVLS, ALGORITHMS };

// The real library chooses by a model of the machine, so these limits are invented.
enum { SHORT_BELOW = 64 << 10, LONG_FROM = 4 << 20 };

static enum algorithm algorithm_of(const struct request *operation) {
	size_t bytes = operation->count * type_size(operation->type);
	if (operation->action == REDUCE || operation->action == BROADCAST) return RING;
	if (bytes < SHORT_BELOW) return operation->action == ALL_REDUCE ? TREE : PAT;
	return bytes < LONG_FROM ? RING : NVLS;
}

static struct routes routes_of(const struct comm *comm, const struct request *operation) {
	unsigned peer = BIT(operation->peer), all = ~0u >> (32 - comm->ranks);
	unsigned all_at_root = operation->peer == comm->rank ? all : 0;
	if (comm->library->serial && is_collective(operation))
		return (struct routes){.algorithms = BIT(ALGORITHMS * operation->action + algorithm_of(operation))};
	switch (operation->action) {
	case SEND: return (struct routes){.sends_to = peer};
	case RECEIVE: return (struct routes){.receives_from = peer};
	case GATHER: return (struct routes){.sends_to = peer, .receives_from = all_at_root};
	case SCATTER: return (struct routes){.sends_to = all_at_root, .receives_from = peer};
	case ALL_TO_ALL: return (struct routes){.sends_to = all, .receives_from = all};
	default: return (struct routes){.algorithms = comm->library->version >= LAZY_COLLECTIVES_SINCE ? BIT(algorithm_of(operation)) : 0};
	}
}

struct routes routes_needed(const struct comm *comm, const struct batch *operations) {
	struct routes needed = {0};
	if (comm->ranks == 1 || !offered("lazy_connect")) return needed;
	EACH_REQUEST(operation, operations) {
		struct routes routes = routes_of(comm, operation);
		needed.algorithms |= routes.algorithms;
		needed.sends_to |= routes.sends_to & ~BIT(comm->rank);
		needed.receives_from |= routes.receives_from & ~BIT(comm->rank);
	}
	return needed;
}

bool routes_are_new(const struct comm *comm, struct routes needed) {
	const struct routes *own = &own_state(comm)->routes;
	return (needed.algorithms & ~own->algorithms) || (needed.sends_to & ~own->sends_to) || (needed.receives_from & ~own->receives_from);
}

// routes_connect asks for the routes, and says whether their other ends have too.
bool routes_connect(struct comm *comm, struct routes needed) {
	struct routes *own = &own_state(comm)->routes;
	STORE(own->algorithms, own->algorithms | needed.algorithms);
	STORE(own->sends_to, own->sends_to | needed.sends_to);
	STORE(own->receives_from, own->receives_from | needed.receives_from);
	EACH_RANK(rank, comm) {
		struct routes *theirs = &comm->team->states[rank].routes;
		if (needed.algorithms & ~LOAD(theirs->algorithms)) return false;
		if ((needed.sends_to & BIT(rank)) && !(LOAD(theirs->receives_from) & BIT(comm->rank))) return false;
		if ((needed.receives_from & BIT(rank)) && !(LOAD(theirs->sends_to) & BIT(comm->rank))) return false;
	}
	return true;
}
