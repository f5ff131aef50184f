#include "agent.h"

#include <chrono>
#include <deque>

static nixl_mem_t kind() { return on_gpu() ? VRAM_SEG : DRAM_SEG; }
static int device() { return on_gpu() ? MEMORY_GPU : 0; }

std::string getString(FILE *from) {
	uint64_t length;
	const std::unique_ptr<char, void (*)(void *)> data(get_bytes(from, &length), free);
	return {data.get(), length};
}

Agent::Agent(const std::string &name, uint64_t pages, uint64_t pageSize) : memory{allocate(pages * pageSize), pages, pageSize, name == "owner"} {
	nixlAgentConfig config;
	config.useProgThread = *setting("NIXL_PROGRESS_THREAD", "");
	config.syncMode = nixl_thread_sync_t::NIXL_THREAD_SYNC_RW;
	nixl = std::make_unique<nixlAgent>(name, config);

	const std::string backend = setting("NIXL_BACKEND", "HALYARD"), parameter = setting("NIXL_PARAMETER", "");
	nixl_mem_list_t kinds;
	nixl_b_params_t parameters;
	nixlBackendH *handle;
	OK(nixl->getPluginParams(backend, kinds, parameters));
	if (const auto equals = parameter.find('='); equals != std::string::npos) parameters[parameter.substr(0, equals)] = parameter.substr(equals + 1);
	OK(nixl->createBackend(backend, parameters, handle));
	OK(nixl->registerMem(range()));
}

Agent::~Agent() {
	nixl.reset();
	discard(memory.address);
	check_gpu_rules();
}

nixl_reg_dlist_t Agent::range() const {
	nixl_reg_dlist_t list(kind());
	list.addDesc(nixlBlobDesc(memory.address, memory.pages * memory.page_size, device(), ""));
	return list;
}

nixl_xfer_dlist_t Agent::pages(const pool &of, uint64_t first, uint64_t count) const {
	nixl_xfer_dlist_t list(kind());
	for (uint64_t page = first; page < first + count; page++)
		list.addDesc(nixlBasicDesc(of.address + (of.remote ? scatter(page, of.pages) : page) * of.page_size, of.page_size, device()));
	return list;
}

nixl_status_t Agent::await(nixlXferReqH *request, nixl_status_t status) {
	while (status == NIXL_IN_PROG) status = nixl->getXferStatus(request);
	return status;
}

Initiator::Initiator(uint64_t pages, uint64_t pageSize, Order firstMetadata) : Agent("initiator", pages, pageSize) {
	startOwner();
	OK(load(firstMetadata));
}

Initiator::~Initiator() {
	nixl.reset();
	if (owner.pid) dismiss(&owner);
}

void Initiator::startOwner() {
	owner = start_owner();
	remote = {ask(&owner, memory.pages, memory.page_size), memory.pages, memory.page_size, true};
}

nixl_status_t Initiator::load(Order metadata) {
	std::string name;
	OK(ask(&owner, metadata, 0));
	return nixl->loadRemoteMD(getString(owner.from), name);
}

nixlXferReqH *Initiator::request(nixl_xfer_op_t operation, uint64_t first, uint64_t count) {
	nixlXferReqH *made;
	OK(nixl->createXferReq(operation, pages(memory, first, count), pages(remote, first, count), "owner", made));
	return made;
}

nixl_status_t Initiator::post(nixlXferReqH *request, const std::optional<std::string> &notification) {
	nixl_opt_args_t arguments;
	arguments.notif = notification;
	return nixl->postXferReq(request, &arguments);
}

nixl_status_t Initiator::run(nixlXferReqH *request, const std::optional<std::string> &notification) {
	return await(request, post(request, notification));
}

std::string Initiator::heard(uint64_t timeout) {
	OK(ask(&owner, TAKE, timeout));
	return getString(owner.from);
}

namespace {

struct Owner : Agent {
	Owner(uint64_t pages, uint64_t pageSize) : Agent("owner", pages, pageSize) {}

	void collect() {
		nixl_notifs_t arrived;
		OK(nixl->getNotifs(arrived));
		for (const auto &[sender, texts] : arrived)
			for (const auto &text : texts) unread.push_back(sender + ": " + text);
	}

	std::string take(std::chrono::milliseconds timeout) {
		const auto end = std::chrono::steady_clock::now() + timeout;
		for (collect(); unread.empty() && std::chrono::steady_clock::now() < end; collect()) usleep(500);
		if (unread.empty()) return "";
		const std::string oldest = unread.front();
		unread.pop_front();
		return oldest;
	}

	// listen polls for notifications until the last, with a pause of that many microseconds.
	void listen(uint64_t pause) {
		for (unread.clear(); unread.empty() || unread.back() != "initiator: last"; collect())
			if (pause) usleep(pause);
	}

	static void answer(nixl_status_t status, const std::string &text) { put_number(stdout, status), put_bytes(stdout, text.data(), text.size()); }

	void obey(Order order, uint64_t argument) {
		std::string text;
		switch (order) {
		case FILL: return fill(&memory, argument), put_number(stdout, 0);
		case COUNT_WRONG: return put_number(stdout, wrong_words(&memory, argument));
		case TAKE: return answer(NIXL_SUCCESS, take(std::chrono::milliseconds(argument)));
		case METADATA: return answer(nixl->getLocalMD(text), text);
		case CONNECTION_INFO: return answer(nixl->getLocalPartialMD(nixl_reg_dlist_t(kind()), text), text);
		case RANGES_ONLY: return answer(nixl->getLocalPartialMD(range(), text), text);
		case LOAD: return put_number(stdout, 0), put_number(stdout, nixl->loadRemoteMD(getString(stdin), text));
		case INVALIDATE: return put_number(stdout, nixl->invalidateRemoteMD("initiator"));
		case DEREGISTER: return put_number(stdout, nixl->deregisterMem(range()));
		case REGISTER: return put_number(stdout, nixl->registerMem(range()));
		case LISTEN: return put_number(stdout, 0), listen(argument);
		}
	}

	std::deque<std::string> unread;
};

} // namespace

// The first order is the shape of the pool, and is answered with its address.
void serve() {
	uint64_t order, argument;
	TRUE(next_order(&order, &argument));
	Owner owner(order, argument);
	put_number(stdout, owner.memory.address);
	while (next_order(&order, &argument)) owner.obey(static_cast<Order>(order), argument);
}
