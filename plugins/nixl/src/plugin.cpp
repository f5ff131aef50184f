// NIXL's backend HALYARD: a translation of its calls into those of halyard.h.
//
// It uses none of NIXL's logging macros or out-of-line functions, so that it links to neither
// NIXL nor Abseil.
#include <backend/backend_plugin.h>
#include <halyard.h>

#include <charconv>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

namespace {

void logLine(const std::string &agent, const std::string &text) { std::fprintf(stderr, "HALYARD (%s): %s\n", agent.c_str(), text.c_str()); }

nixl_status_t toNixl(halyard_status status) {
	switch (status) {
	case HALYARD_OK: return NIXL_SUCCESS;
	case HALYARD_PENDING: return NIXL_IN_PROG;
	case HALYARD_ERROR_INVALID_ARGUMENT: return NIXL_ERR_INVALID_PARAM;
	case HALYARD_ERROR_STALE_HANDLE:
	case HALYARD_ERROR_STALE_KEY:
	case HALYARD_ERROR_CLOSED: return NIXL_ERR_NOT_FOUND;
	case HALYARD_ERROR_NOT_SUPPORTED: return NIXL_ERR_NOT_SUPPORTED;
	case HALYARD_ERROR_CANCELLED: return NIXL_ERR_CANCELED;
	case HALYARD_ERROR_PEER_LOST: return NIXL_ERR_REMOTE_DISCONNECT;
	case HALYARD_ERROR_FORKED: return NIXL_ERR_NOT_ALLOWED;
	default: return NIXL_ERR_BACKEND;
	}
}

nixl_mem_list_t memoryKinds() { return {DRAM_SEG, VRAM_SEG}; }

// An empty value leaves the choice to the variable, or to the default.
nixl_b_params_t defaultParameters() {
	return {{"listen", ""}, {"advertise", ""}, {"transport", ""}, {"socket_dir", ""}, {"nic", ""}, {"backend", ""},
	        {"connect_timeout_ms", ""}, {"peer_timeout_ms", ""}, {"close_timeout_ms", ""}};
}

// Registration is a range of this agent's.
struct Registration : nixlBackendMD {
	explicit Registration(uintptr_t base) : nixlBackendMD(true), base(base) {}
	uintptr_t base;
	halyard_region region = 0;
	halyard_key key{};
};

// Target is a range of any agent's, as the far end of a transfer.
struct Target : nixlBackendMD {
	Target(uintptr_t base, const halyard_key &key) : nixlBackendMD(false), base(base), key(key) {}
	uintptr_t base;
	halyard_key key;
};

// Request points to neither of those, since NIXL frees them while it is in flight.
struct Request : nixlBackendReqH {
	Request(std::string agent, halyard_peer peer) : agent(std::move(agent)), peer(peer) {}
	std::string agent;
	halyard_peer peer;
	halyard_request request = 0;
};

class Engine final : public nixlBackendEngine {
public:
	explicit Engine(const nixlBackendInitParams *init) : nixlBackendEngine(init) { initErr = !start(); }

	~Engine() override {
		if (engine) closeWhenIdle(halyard_engine_destroy, engine);
	}

	bool supportsRemote() const override { return true; }
	bool supportsLocal() const override { return true; }
	bool supportsNotif() const override { return true; }
	nixl_mem_list_t getSupportedMems() const override { return memoryKinds(); }

	nixl_status_t getConnInfo(std::string &info) const override {
		info = metadata;
		return NIXL_SUCCESS;
	}

	// It may come again for a name that was never disconnected.
	nixl_status_t loadRemoteConnInfo(const std::string &agent, const std::string &info) override {
		const std::unique_lock lock(peersLock);
		const auto known = peers.find(agent);
		if (known != peers.end() && known->second.metadata == info) return NIXL_SUCCESS;
		halyard_peer added;
		if (const auto status = halyard_peer_add(engine, info.data(), info.size(), &added)) return report(status);
		if (known != peers.end()) report(halyard_peer_remove(known->second.handle));
		peers[agent] = {added, info};
		return NIXL_SUCCESS;
	}

	// It only starts to connect, since the agent's lock is held.
	nixl_status_t connect(const std::string &agent) override {
		if (agent == localAgent) return loadRemoteConnInfo(agent, metadata);
		const auto status = halyard_peer_connect(peerOf(agent), 0);
		return status == HALYARD_PENDING ? NIXL_SUCCESS : report(status);
	}

	nixl_status_t disconnect(const std::string &agent) override {
		const std::unique_lock lock(peersLock);
		const auto known = peers.extract(agent);
		return known ? report(halyard_peer_remove(known.mapped().handle)) : NIXL_ERR_NOT_FOUND;
	}

	nixl_status_t registerMem(const nixlBlobDesc &range, const nixl_mem_t &kind, nixlBackendMD *&out) override {
		if (kind != DRAM_SEG && kind != VRAM_SEG) return NIXL_ERR_NOT_SUPPORTED;
		halyard_region_options options{};
		options.size = sizeof options;
		options.address = range.addr;
		options.length = range.len;
		options.memory = kind == VRAM_SEG ? HALYARD_DEVICE_MEMORY : HALYARD_HOST_MEMORY;
		options.access = HALYARD_READ_WRITE;
		options.device = range.devId;
		options.backend = parameter("backend");
		auto made = std::make_unique<Registration>(range.addr);
		auto status = halyard_region_register(engine, &options, &made->region);
		if (status == HALYARD_OK) status = halyard_region_key(made->region, &made->key);
		if (status == HALYARD_OK) out = made.release();
		return report(status);
	}

	nixl_status_t deregisterMem(nixlBackendMD *registration) override {
		const std::unique_ptr<Registration> ended(static_cast<Registration *>(registration));
		return closeWhenIdle(halyard_region_deregister, ended->region);
	}

	nixl_status_t getPublicData(const nixlBackendMD *registration, std::string &data) const override {
		const auto &key = static_cast<const Registration *>(registration)->key;
		data.assign(reinterpret_cast<const char *>(key.bytes), sizeof key.bytes);
		return NIXL_SUCCESS;
	}

	nixl_status_t loadLocalMD(nixlBackendMD *registration, nixlBackendMD *&out) override {
		const auto *local = static_cast<Registration *>(registration);
		out = new Target(local->base, local->key);
		return NIXL_SUCCESS;
	}

	nixl_status_t loadRemoteMD(const nixlBlobDesc &range, const nixl_mem_t &, const std::string &agent, nixlBackendMD *&out) override {
		halyard_key key;
		if (range.metaInfo.size() != sizeof key.bytes) {
			logLine(localAgent, "a key in the metadata of " + agent + " has the wrong length");
			return NIXL_ERR_INVALID_PARAM;
		}
		std::memcpy(key.bytes, range.metaInfo.data(), sizeof key.bytes);
		out = new Target(range.addr, key);
		return NIXL_SUCCESS;
	}

	nixl_status_t unloadMD(nixlBackendMD *target) override {
		delete target;
		return NIXL_SUCCESS;
	}

	nixl_status_t prepXfer(const nixl_xfer_op_t &operation, const nixl_meta_dlist_t &local, const nixl_meta_dlist_t &remote,
	                       const std::string &agent, nixlBackendReqH *&out, const nixl_opt_b_args_t *) const override {
		auto made = std::make_unique<Request>(agent, peerOf(agent));
		if (!made->peer) {
			logLine(localAgent, "the metadata of " + agent + " was loaded without its connection info");
			return NIXL_ERR_NOT_FOUND;
		}
		if (local.descCount() != remote.descCount()) return NIXL_ERR_INVALID_PARAM;
		std::vector<halyard_piece> pieces;
		pieces.reserve(local.descCount());
		auto far = remote.begin();
		for (const auto &near : local) {
			const auto *registration = static_cast<const Registration *>(near.metadataP);
			const auto *target = static_cast<const Target *>(far->metadataP);
			pieces.push_back({registration->region, near.addr - registration->base, &target->key, far->addr - target->base, near.len});
			++far;
		}
		const auto status = halyard_request_prepare(made->peer, operation == NIXL_WRITE ? HALYARD_WRITE : HALYARD_READ, pieces.data(),
		                                            pieces.size(), &made->request);
		if (status == HALYARD_OK) out = made.release();
		return report(status);
	}

	nixl_status_t postXfer(const nixl_xfer_op_t &, const nixl_meta_dlist_t &, const nixl_meta_dlist_t &, const std::string &,
	                       nixlBackendReqH *&handle, const nixl_opt_b_args_t *arguments) const override {
		const auto &request = *static_cast<Request *>(handle);
		halyard_post_options options{};
		options.size = sizeof options;
		if (arguments && arguments->hasNotif) {
			options.notification = arguments->notifMsg.data();
			options.notification_length = arguments->notifMsg.size();
		}
		return outcomeOf(request, halyard_request_post(request.request, &options));
	}

	nixl_status_t checkXfer(nixlBackendReqH *handle) const override {
		const auto &request = *static_cast<Request *>(handle);
		return outcomeOf(request, halyard_request_poll(request.request));
	}

	// It never refuses: NIXL would free the request at the second try all the same.
	nixl_status_t releaseReqH(nixlBackendReqH *handle) const override {
		const std::unique_ptr<Request> ended(static_cast<Request *>(handle));
		if (ended) report(halyard_request_release(ended->request));
		return NIXL_SUCCESS;
	}

	nixl_status_t genNotif(const std::string &agent, const std::string &message) const override {
		return report(halyard_notify(peerOf(agent), message.data(), message.size()));
	}

	nixl_status_t getNotifs(notif_list_t &list) override {
		char usual[1024];
		std::string large;
		halyard_notification taken{};
		taken.size = sizeof taken;
		taken.data = usual;
		taken.room = sizeof usual;
		for (;;) {
			switch (const auto status = halyard_notification_take(engine, 0, &taken)) {
			case HALYARD_OK:
				list.emplace_back(std::string(taken.sender, taken.sender_length), std::string(static_cast<char *>(taken.data), taken.length));
				break;
			case HALYARD_ERROR_TOO_SMALL:
				large.resize(taken.length);
				taken.data = large.data();
				taken.room = large.size();
				break;
			case HALYARD_PENDING: return NIXL_SUCCESS;
			default: return report(status);
			}
		}
	}

private:
	struct Peer {
		halyard_peer handle;
		std::string metadata;
	};

	halyard_engine engine = 0;
	std::string metadata; // constant, since no region has a name
	mutable std::shared_mutex peersLock;
	std::unordered_map<std::string, Peer> peers;

	bool start() {
		halyard_engine_options options{};
		options.size = sizeof options;
		options.name = localAgent.data();
		options.name_length = localAgent.size();
		options.listen = parameter("listen");
		options.advertise = parameter("advertise");
		options.transport = parameter("transport");
		options.socket_dir = parameter("socket_dir");
		options.nic = parameter("nic");
		options.log = [](void *self, const char *line) { logLine(static_cast<Engine *>(self)->localAgent, line); };
		options.log_context = this;
		if (!readNumber("connect_timeout_ms", options.connect_timeout_ms) || !readNumber("peer_timeout_ms", options.peer_timeout_ms) ||
		    !readNumber("close_timeout_ms", options.close_timeout_ms) || report(halyard_engine_create(&options, &engine)))
			return false;
		uint64_t length = 0;
		halyard_engine_metadata(engine, nullptr, 0, &length);
		metadata.resize(length);
		return !report(halyard_engine_metadata(engine, metadata.data(), metadata.size(), &length));
	}

	const char *parameter(const char *name) const {
		const auto found = getCustomParams().find(name);
		return found == getCustomParams().end() ? "" : found->second.c_str();
	}

	bool readNumber(const char *name, uint64_t &number) const {
		const char *text = parameter(name), *end = text + std::strlen(text);
		const auto [stop, failure] = std::from_chars(text, end, number);
		if (text == end || (failure == std::errc() && stop == end)) return true;
		logLine(localAgent, std::string("the parameter ") + name + " is \"" + text + "\", not a whole number of milliseconds");
		return false;
	}

	// peerOf returns zero for an unknown agent.
	halyard_peer peerOf(const std::string &agent) const {
		const std::shared_lock lock(peersLock);
		const auto known = peers.find(agent);
		return known == peers.end() ? 0 : known->second.handle;
	}

	// report prints the cause of an error, for which NIXL's status has no room.
	nixl_status_t report(halyard_status status) const {
		if (status < 0) logLine(localAgent, halyard_last_error());
		return toNixl(status);
	}

	// NIXL ignores the result of a teardown and its user then frees the memory, so this retries while it is busy.
	nixl_status_t closeWhenIdle(halyard_status (*closeHandle)(uint64_t), uint64_t handle) const {
		halyard_status status;
		while ((status = closeHandle(handle)) == HALYARD_ERROR_BUSY) logLine(localAgent, std::string("still waiting: ") + halyard_last_error());
		return report(status);
	}

	// A disconnect makes NIXL forget the name, which may by now be a restarted peer's.
	nixl_status_t outcomeOf(const Request &request, halyard_status status) const {
		const auto outcome = report(status);
		return outcome == NIXL_ERR_REMOTE_DISCONNECT && peerOf(request.agent) != request.peer ? NIXL_ERR_NOT_FOUND : outcome;
	}
};

} // namespace

// NIXL runs these two any number of times, with or without engines, so they own nothing.
extern "C" NIXL_PLUGIN_EXPORT nixlBackendPlugin *nixl_plugin_init() {
	static nixlBackendPlugin plugin = {
		NIXL_PLUGIN_API_VERSION,
		[](const nixlBackendInitParams *init) -> nixlBackendEngine * { return new Engine(init); },
		[](nixlBackendEngine *engine) { delete engine; },
		[] { return "HALYARD"; },
		[] { return "1"; },
		defaultParameters,
		memoryKinds,
	};
	return &plugin;
}

extern "C" NIXL_PLUGIN_EXPORT void nixl_plugin_fini() {}
