// Times transfers of PIECES scattered pieces of PIECE_SIZE bytes, with the calls that vLLM makes.
#include <algorithm>
#include <chrono>
#include <numeric>

#include "agent.h"

using Clock = std::chrono::steady_clock;

// timeTransfers returns the median of the microseconds from making a request to releasing it.
static double timeTransfers(Initiator &a, nixl_xfer_op_t operation) {
	nixlDlistH *local, *remote;
	OK(a.nixl->prepXferDlist(NIXL_INIT_AGENT, a.pages(a.memory, 0, a.memory.pages), local));
	OK(a.nixl->prepXferDlist("owner", a.pages(a.remote, 0, a.memory.pages), remote));
	std::vector<int> indices(a.memory.pages);
	std::iota(indices.begin(), indices.end(), 0);

	const size_t warmUps = 2, fewest = 5;
	std::vector<double> times;
	OK(ask(&a.owner, LISTEN, atoi(setting("OWNER_PAUSE_US", "0"))));
	for (const auto end = Clock::now() + std::chrono::milliseconds(100); times.size() < warmUps + fewest || Clock::now() < end;) {
		nixlXferReqH *request;
		const auto start = Clock::now();
		OK(a.nixl->makeXferReq(operation, local, indices, remote, indices, request));
		OK(a.run(request, "moved"));
		OK(a.nixl->releaseXferReq(request));
		times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
	}
	OK(a.nixl->genNotif("owner", "last"));
	OK(a.nixl->releasedDlistH(local) || a.nixl->releasedDlistH(remote));
	std::sort(times.begin() + warmUps, times.end());
	return times[(warmUps + times.size()) / 2];
}

// measure prints the time of the OPERATION, write or read, if the data is right.
void measure() {
	Initiator a(atoi(setting("PIECES", "1")), atoi(setting("PIECE_SIZE", "8")));
	const bool writes = !strcmp(setting("OPERATION", "write"), "write");
	if (writes) fill(&a.memory, 1);
	else OK(ask(&a.owner, FILL, 1));
	const double time = timeTransfers(a, writes ? NIXL_WRITE : NIXL_READ);
	IS(0, writes ? ask(&a.owner, COUNT_WRONG, 1) : wrong_words(&a.memory, 1));
	printf("%f\n", time);
}
