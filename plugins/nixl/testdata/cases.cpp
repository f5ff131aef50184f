// The plugin under real NIXL.
#include <thread>

#include "agent.h"

using namespace std::string_literals;

namespace {

// The simulators copy each piece by itself, slowly.
const uint64_t PAGES = on_gpu() ? 10'000 : 100'000, PAGE_SIZE = 512;

void moves() {
	Initiator a(PAGES, PAGE_SIZE);
	nixlXferReqH *write = a.request(NIXL_WRITE), *read = a.request(NIXL_READ);
	for (uint64_t seed = 1; seed < 4; seed += 2) {
		fill(&a.memory, seed);
		TRUE(a.post(write, "written\0!"s) >= 0);
		TRUE(a.heard() == "initiator: written\0!"s); // with no polling here
		IS(0, ask(&a.owner, COUNT_WRONG, seed));
		OK(a.await(write));

		OK(ask(&a.owner, FILL, seed + 1));
		TRUE(wrong_words(&a.memory, seed + 1) > 0);
		OK(a.run(read, "read"));
		IS(0, wrong_words(&a.memory, seed + 1));
		TRUE(a.heard() == "initiator: read");
	}
	OK(a.run(read));
	TRUE(a.heard(20) == "");
	OK(a.nixl->releaseXferReq(write) || a.nixl->releaseXferReq(read));
}

void notifications() {
	Initiator a(8, PAGE_SIZE, CONNECTION_INFO);
	for (const auto &text : {""s, "\0"s, std::string(1 << 20, 'x'), "short"s}) {
		OK(a.nixl->genNotif("owner", text));
		TRUE(a.heard() == "initiator: " + text);
	}
	IS(NIXL_ERR_INVALID_PARAM, a.nixl->genNotif("owner", std::string((1 << 20) + 1, 'x')));
	OK(a.nixl->genNotif("owner", "bye"));
	a.nixl.reset();
	TRUE(a.heard() == "initiator: bye");
}

// Frameworks list their empty tensors too, and one refusal would fail the whole list.
void empty_range() {
	Agent a("alone", 8, PAGE_SIZE);
	nixl_reg_dlist_t ranges(a.range().getType());
	ranges.addDesc(nixlBlobDesc(0, 0, 0));
	OK(a.nixl->registerMem(ranges));
	OK(a.nixl->deregisterMem(ranges));
}

void local() {
	Agent a("alone", 2000, PAGE_SIZE);
	const pool from{a.memory.address, 1000, PAGE_SIZE, false}, to{a.memory.address + 1000 * PAGE_SIZE, 1000, PAGE_SIZE, true};
	for (const auto operation : {NIXL_WRITE, NIXL_READ}) {
		nixlXferReqH *request;
		nixl_opt_args_t arguments;
		nixl_notifs_t arrived;
		arguments.notif = "to myself";
		fill(operation == NIXL_WRITE ? &from : &to, operation);
		OK(a.nixl->createXferReq(operation, a.pages(from, 0, 1000), a.pages(to, 0, 1000), "alone", request, &arguments));
		OK(a.await(request, a.nixl->postXferReq(request)));
		IS(0, wrong_words(&from, operation) + wrong_words(&to, operation));
		OK(a.nixl->getNotifs(arrived));
		TRUE(arrived["alone"] == std::vector{"to myself"s});
		OK(a.nixl->releaseXferReq(request));
	}
}

void partial_metadata() {
	Initiator a(1000, PAGE_SIZE, RANGES_ONLY);
	nixlXferReqH *request;
	IS(NIXL_ERR_NOT_FOUND, a.nixl->createXferReq(NIXL_READ, a.pages(a.memory, 0, 1), a.pages(a.remote, 0, 1), "owner", request));
	OK(a.load(CONNECTION_INFO));
	OK(a.nixl->makeConnection("owner"));
	OK(ask(&a.owner, FILL, 1));
	OK(a.run(request = a.request(NIXL_READ)));
	IS(0, wrong_words(&a.memory, 1));

	// The same range has a new key, at which NIXL forgets the peer without a disconnect.
	OK(ask(&a.owner, DEREGISTER, 0));
	IS(NIXL_ERR_NOT_FOUND, a.run(request, "never"));
	OK(ask(&a.owner, REGISTER, 0));
	IS(NIXL_ERR_NOT_FOUND, a.run(request, "never"));
	OK(a.nixl->releaseXferReq(request));
	IS(NIXL_ERR_NOT_ALLOWED, a.load(METADATA));
	OK(a.load(METADATA));
	OK(a.run(request = a.request(NIXL_READ), "again"));
	TRUE(a.heard() == "initiator: again");
	OK(a.nixl->releaseXferReq(request));
}

nixlXferReqH *stall(Initiator &a) {
	nixlXferReqH *request = a.request(NIXL_READ);
	OK(a.run(request));
	suspend(&a.owner);
	IS(NIXL_IN_PROG, a.post(request, "stalled"));
	return request;
}

void verifyNewOwner(Initiator &a, uint64_t seed) {
	nixlXferReqH *write = a.request(NIXL_WRITE), *read = a.request(NIXL_READ);
	fill(&a.memory, seed);
	OK(a.run(write, "restarted"));
	TRUE(a.heard() == "initiator: restarted");
	IS(0, ask(&a.owner, COUNT_WRONG, seed));
	OK(ask(&a.owner, FILL, seed + 1));
	OK(a.run(read));
	IS(0, wrong_words(&a.memory, seed + 1));
	OK(a.nixl->releaseXferReq(write) || a.nixl->releaseXferReq(read));
}

void restart() {
	Initiator a(PAGES, PAGE_SIZE);
	nixlXferReqH *request = stall(a);
	slay(&a.owner);
	IS(NIXL_ERR_REMOTE_DISCONNECT, a.await(request));
	OK(a.nixl->releaseXferReq(request));
	a.startOwner();
	OK(a.load(METADATA)); // the disconnect has made NIXL forget the first
	verifyNewOwner(a, 1);

	// Nobody sees this death. A request from before it must not cost the successor its place.
	request = stall(a);
	slay(&a.owner);
	a.startOwner();
	IS(NIXL_ERR_NOT_ALLOWED, a.load(METADATA));
	OK(a.nixl->invalidateRemoteMD("owner"));
	OK(a.load(METADATA));
	const auto late = a.await(request);
	TRUE(late < 0 && late != NIXL_ERR_REMOTE_DISCONNECT);
	OK(a.nixl->releaseXferReq(request));
	verifyNewOwner(a, 3);
}

void teardown_in_flight() {
	setenv("NIXL_PARAMETER", "close_timeout_ms=500", 1);
	const std::vector<void (*)(Initiator &)> steps = {
		[](Initiator &) {},
		[](Initiator &a) { OK(a.nixl->invalidateRemoteMD("owner")); },
		[](Initiator &a) { OK(a.nixl->deregisterMem(a.range())); },
	};
	for (const auto step : steps) {
		Initiator a(2000, PAGE_SIZE);
		nixlXferReqH *request = stall(a);
		IS(NIXL_ERR_REPOST_ACTIVE, a.post(request));
		step(a);
		OK(a.nixl->releaseXferReq(request));
		fill(&a.memory, 1);
		resume(&a.owner);
		a.heard(30);
		IS(0, wrong_words(&a.memory, 1));
	}
}

// The owner forgets the initiator again and again, which does not make it gone.
void forgotten() {
	Initiator a(2000, PAGE_SIZE);
	std::string metadata;
	OK(a.nixl->getLocalMD(metadata));
	nixlXferReqH *request = a.request(NIXL_WRITE);
	for (int round = 0; round < 20; round++) {
		OK(ask(&a.owner, LOAD, 0));
		put_bytes(a.owner.to, metadata.data(), metadata.size());
		OK(get_number(a.owner.from));
		const auto status = a.post(request, "");
		OK(ask(&a.owner, INVALIDATE, 0));
		OK(a.await(request, status));
	}
	OK(a.nixl->releaseXferReq(request));
}

void threads() {
	Initiator a(8000, PAGE_SIZE);
	fill(&a.memory, 1);
	std::vector<std::thread> running;
	for (uint64_t i = 0; i < 8; i++)
		running.emplace_back([&a, i] {
			for (int round = 0; round < 4; round++) {
				nixlXferReqH *request = a.request(NIXL_WRITE, i * 1000, 1000);
				for (auto status = a.post(request); status != NIXL_SUCCESS; status = a.nixl->getXferStatus(request)) {
					IS(NIXL_IN_PROG, status);
					std::this_thread::yield();
				}
				OK(a.nixl->releaseXferReq(request));
			}
			OK(a.nixl->genNotif("owner", "done"));
		});
	for (auto &thread : running) {
		thread.join();
		TRUE(a.heard() == "initiator: done");
	}
	IS(0, ask(&a.owner, COUNT_WRONG, 1));
}

// Each agent asks for the plugin's parameters first, which runs its init and fini.
void many_agents() {
	Agent{"first", 1, PAGE_SIZE};
	const int files = open_files();
	for (int round = 0; round < 5; round++) const Agent one("one", 1, PAGE_SIZE), two("two", 1, PAGE_SIZE);
	IS(files, open_files());
}

void bad_parameters() {
	nixlAgent agent("misled", nixlAgentConfig());
	nixlBackendH *handle;
	for (const char *number : {"5s", "-1", "1e3", "99999999999999999999"})
		IS(NIXL_ERR_BACKEND, agent.createBackend("HALYARD", {{"peer_timeout_ms", number}}, handle));
	IS(NIXL_ERR_BACKEND, agent.createBackend("HALYARD", {{"transport", "pigeon"}}, handle));
	OK(agent.createBackend("HALYARD", {{"num_threads", "4"}}, handle));
}

void forks() {
	Initiator a(8, PAGE_SIZE);
	nixlXferReqH *request = a.request(NIXL_WRITE);
	const pid_t child = fork();
	if (!child) alarm(20), _exit(a.post(request) != NIXL_ERR_NOT_ALLOWED);
	OK(status_of(child, 0));
	OK(a.run(request) || a.nixl->releaseXferReq(request));
}

void owner() { serve(); }

} // namespace

int main(int argc, char **argv) {
	CASE(owner) CASE(measure)
	CASE(moves) CASE(notifications) CASE(local) CASE(partial_metadata) CASE(restart) CASE(teardown_in_flight)
	CASE(empty_range) CASE(forgotten) CASE(threads) CASE(many_agents) CASE(bad_parameters) CASE(forks)
	fprintf(stderr, "there is no such case\n");
	return 2;
}
