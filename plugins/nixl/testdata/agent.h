// A real NIXL agent with one pool of pages, for the tests and the benchmark.
#include <nixl.h>

#include <memory>
#include <string>

#include "harness.h"

// The owner's orders. Each is answered with a number; see serve.
enum Order { FILL, COUNT_WRONG, TAKE, METADATA, CONNECTION_INFO, RANGES_ONLY, LOAD, INVALIDATE, DEREGISTER, REGISTER, LISTEN };

// The backend is NIXL_BACKEND, with the one parameter in NIXL_PARAMETER (NAME=VALUE).
struct Agent {
	Agent(const std::string &name, uint64_t pages, uint64_t pageSize);
	~Agent();

	nixl_reg_dlist_t range() const;
	nixl_xfer_dlist_t pages(const pool &of, uint64_t first, uint64_t count) const;
	// await polls a request to its end.
	nixl_status_t await(nixlXferReqH *request, nixl_status_t status = NIXL_IN_PROG);

	std::unique_ptr<nixlAgent> nixl;
	pool memory;
};

// Initiator is an agent with an owner, in a second process, whose pool has the same shape.
struct Initiator : Agent {
	Initiator(uint64_t pages, uint64_t pageSize, Order firstMetadata = METADATA);
	~Initiator();

	void startOwner();
	nixl_status_t load(Order metadata);
	nixlXferReqH *request(nixl_xfer_op_t operation, uint64_t first, uint64_t count);
	nixlXferReqH *request(nixl_xfer_op_t operation) { return request(operation, 0, memory.pages); }
	nixl_status_t post(nixlXferReqH *request, const std::optional<std::string> &notification = {});
	nixl_status_t run(nixlXferReqH *request, const std::optional<std::string> &notification = {});
	// heard returns the owner's next notification, as "sender: text", or "" after that many milliseconds.
	std::string heard(uint64_t timeout = 60000);

	process owner{};
	pool remote{};
};

std::string getString(FILE *from);

void serve();
void measure();
