/*
 * Halyard's transfer engine for C99 and C++: one-sided reads and writes of host and GPU
 * memory between processes that come and go. Link with `pkg-config --cflags --libs halyard`.
 *
 * The owner of some memory creates an engine, registers the memory and publishes its
 * metadata. Another engine adds that as a peer, prepares a request and posts it.
 *
 * Any thread may make any call, and nothing needs polling to progress. No call changes the
 * thread's current GPU context. No call keeps a pointer after it returns, except to
 * registered memory and to the log function and its context.
 *
 * In a process that was forked after the library was loaded, every call that returns a
 * status returns HALYARD_ERROR_FORKED.
 */
#ifndef HALYARD_H
#define HALYARD_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Goes up when something is added. Nothing is removed or changed under one soname. */
#define HALYARD_API_VERSION 1

/* Returns the HALYARD_API_VERSION of the library that is loaded. */
uint32_t halyard_api_version(void);

/* ---- Statuses: the negative ones are errors. ---- */

typedef int32_t halyard_status;

enum {
	HALYARD_OK = 0,
	/* Not yet: the request is in flight, or there is no connection or notification so far. */
	HALYARD_PENDING = 1,
	/* A failure of no other class. */
	HALYARD_ERROR_FAILED = -1,
	HALYARD_ERROR_INVALID_ARGUMENT = -2,
	/* The handle is zero, of another kind, or of something that has been given up. */
	HALYARD_ERROR_STALE_HANDLE = -3,
	HALYARD_ERROR_NOT_SUPPORTED = -4,
	/* Memory, addresses or file descriptors ran out. */
	HALYARD_ERROR_OUT_OF_MEMORY = -5,
	/* The call depends on an engine, peer or region that has been given up here. */
	HALYARD_ERROR_CLOSED = -6,
	/* Work is still in flight. The call may be tried again. */
	HALYARD_ERROR_BUSY = -7,
	HALYARD_ERROR_CANCELLED = -8,
	/* The key's region was deregistered, or belongs to another engine than the peer. */
	HALYARD_ERROR_STALE_KEY = -9,
	/* The GPU fails all work until the process restarts. */
	HALYARD_ERROR_DEVICE_LOST = -10,
	/* The peer has ended or cannot be reached. Its handle stays lost. */
	HALYARD_ERROR_PEER_LOST = -11,
	/* The connection broke, but the peer has answered since. The request may be posted again. */
	HALYARD_ERROR_INTERRUPTED = -12,
	/* The result does not fit. Its length has been stored, and nothing is lost. */
	HALYARD_ERROR_TOO_SMALL = -13,
	HALYARD_ERROR_FORKED = -14
};

/* Returns a status's name, such as "HALYARD_OK". The text is static. */
const char *halyard_status_name(halyard_status status);

/* Explains this thread's latest error, or is "". It is valid until the thread's next error. */
const char *halyard_last_error(void);

/* ---- Conventions ---- */

/* No handle is zero, and none is given out twice. A call that fails to make one stores zero. */
typedef uint64_t halyard_engine;
typedef uint64_t halyard_peer;
typedef uint64_t halyard_region;
typedef uint64_t halyard_request;

/*
 * A struct that begins with `size` may grow. Set that to its sizeof, and zero what you do
 * not use. An older library refuses a newer struct only if a field it lacks is not zero.
 *
 * A wait's timeout_ms is in milliseconds; 0 only looks, and a negative one has no limit.
 */
#define HALYARD_FOREVER (-1)

#define HALYARD_MAX_NAME 255
#define HALYARD_MAX_NOTIFICATION (1 << 20)

/* ---- Engines ---- */

typedef struct halyard_engine_options {
	uint64_t size;
	/* The sender's name in this engine's notifications. It need not be unique. */
	const void *name;
	uint64_t name_length;

	/* Each of these five, if NULL or "", comes from the variable as it is at the call. */
	const char *listen;     /* HALYARD_LISTEN: a host, host:port or :port; default 127.0.0.1 */
	const char *advertise;  /* HALYARD_ADVERTISE: what peers dial; default where it listens */
	const char *transport;  /* HALYARD_TRANSPORT: auto, or the only one to use, such as tcp */
	const char *socket_dir; /* HALYARD_SOCKET_DIR: joins containers on one machine */
	const char *nic;        /* HALYARD_NIC: the RDMA device, such as mlx5_0; default the nearest */

	uint64_t connect_timeout_ms; /* bounds a connection's set-up; default 5000 */
	uint64_t peer_timeout_ms;    /* how long a peer that work depends on may be silent; default 30000 */
	uint64_t close_timeout_ms;   /* bounds each wait in destroy and deregister; default 5000 */

	/*
	 * Hears, one line at a time, of failures that no call can return. It runs on any thread,
	 * never after the engine is destroyed, and must not call the library. It may be NULL.
	 */
	void (*log)(void *context, const char *line);
	void *log_context;
} halyard_engine_options;

/* Starts an engine, which listens from then on. options may be NULL. A process may have any number. */
halyard_status halyard_engine_create(const halyard_engine_options *options, halyard_engine *engine);

/*
 * Gives the notifications of halyard_notify time to arrive, fails what else is in flight,
 * and gives up the engine with all its peers, regions and requests. After HALYARD_ERROR_BUSY
 * a suspended peer may still reach the memory; only destroy may then be called, again.
 */
halyard_status halyard_engine_destroy(halyard_engine engine);

/*
 * Stores what others pass to halyard_peer_add, and its length: how to reach the engine, and
 * the keys of its named regions. It admits whoever has it, so keep it as you would a password.
 * With too little room, only the length is stored; buffer may be NULL if room is 0.
 */
halyard_status halyard_engine_metadata(halyard_engine engine, void *buffer, uint64_t room, uint64_t *length);

/* ---- Regions ---- */

/* Names a region to peers, for one registration. Copy it, and send it by any means. */
typedef struct halyard_key {
	uint8_t bytes[64];
} halyard_key;

enum { HALYARD_HOST_MEMORY = 0, HALYARD_DEVICE_MEMORY = 1 };

/* What peers may do. The engine's own requests may read and write any of its regions. */
enum { HALYARD_PRIVATE = 0, HALYARD_READ_ONLY = 1, HALYARD_READ_WRITE = 2 };

typedef struct halyard_region_options {
	uint64_t size;
	uint64_t address;
	uint64_t length;
	uint32_t memory; /* HALYARD_HOST_MEMORY or HALYARD_DEVICE_MEMORY */
	uint32_t access; /* HALYARD_PRIVATE, HALYARD_READ_ONLY or HALYARD_READ_WRITE */

	/* For device memory: the vendor's number of the GPU in this process, and the vendor. */
	uint64_t device;
	const char *backend; /* cuda or maca; default HALYARD_BACKEND, else the first that has a GPU */

	/* If it is not empty, the metadata lists the key under this name, which must be free. */
	const void *name;
	uint64_t name_length;
} halyard_region_options;

/* Registers memory from any allocator. It must stay in place until it is deregistered. Regions may overlap, or be empty. */
halyard_status halyard_region_register(halyard_engine engine, const halyard_region_options *options, halyard_region *region);

/* Stores the key of a region that is not private. */
halyard_status halyard_region_key(halyard_region region, halyard_key *key);

/*
 * Refuses new use of the region and waits until nothing touches it. This engine's requests
 * on it get close_timeout_ms to finish, and are then cancelled. After HALYARD_OK the memory
 * may be freed. After HALYARD_ERROR_BUSY a suspended peer may still reach it: call again.
 */
halyard_status halyard_region_deregister(halyard_region region);

/* ---- Peers ---- */

/*
 * Makes a handle of the engine that the metadata describes, which may be this one. It
 * connects when it is first used, and again after a connection has broken. Each call gives
 * a new handle; those of one engine share a connection and the keys of all their metadata.
 */
halyard_status halyard_peer_add(halyard_engine engine, const void *metadata, uint64_t length, halyard_peer *peer);

/* Starts to connect, and waits for that. It only takes the delay, or the error, early. */
halyard_status halyard_peer_connect(halyard_peer peer, int64_t timeout_ms);

/* Stores the key that the peer's metadata lists under the name. */
halyard_status halyard_peer_key(halyard_peer peer, const void *name, uint64_t name_length, halyard_key *key);

/*
 * Connects, and stores one line that says how bytes go between the region and the key, and
 * why, such as "shm, ipc: ...". It is cut to the room and ends with a zero byte.
 */
halyard_status halyard_peer_route(halyard_peer peer, halyard_region local, const halyard_key *remote, int64_t timeout_ms,
                                  char *text, uint64_t room);

/*
 * Cancels the requests made with this handle, which must still be released, and gives it up.
 * The peer's own requests go on: a connection ends once neither engine has a handle of the other.
 */
halyard_status halyard_peer_remove(halyard_peer peer);

/* ---- Requests ---- */

enum { HALYARD_WRITE = 1, HALYARD_READ = 2 };

/* A range of a local region, and an equally long range behind a key of the peer's. It will not grow. */
typedef struct halyard_piece {
	halyard_region local;
	uint64_t local_offset;
	const halyard_key *remote;
	uint64_t remote_offset;
	uint64_t length;
} halyard_piece;

/*
 * Checks the pieces of a HALYARD_WRITE or a HALYARD_READ, and makes a request that can be
 * posted any number of times. Pieces move in any order, so none may use what another writes.
 * With no pieces, the request carries only its notification.
 */
halyard_status halyard_request_prepare(halyard_peer peer, uint32_t operation, const halyard_piece *pieces, uint64_t count,
                                       halyard_request *request);

typedef struct halyard_post_options {
	uint64_t size;
	/* Unless it is NULL, the peer gets this, even if empty, once all the data has moved. */
	const void *notification;
	uint64_t notification_length;
} halyard_post_options;

/*
 * Starts the request without waiting for the network, and returns what a poll would. One
 * that is still in flight gives HALYARD_ERROR_BUSY and goes on. options may be NULL.
 *
 * Requests are ordered neither with each other nor with any GPU stream: wait for the work
 * that uses the memory first.
 */
halyard_status halyard_request_post(halyard_request request, const halyard_post_options *options);

/*
 * Returns HALYARD_PENDING, or the outcome of the latest post. HALYARD_OK means that the bytes
 * are at their destination and the notification is queued. After an error some may have moved.
 * HALYARD_ERROR_BUSY is an outcome too: the peer refused the notification, having 64 MiB of
 * this engine's unread. Before the first post it gives HALYARD_ERROR_INVALID_ARGUMENT.
 */
halyard_status halyard_request_poll(halyard_request request);

/* Is a poll that sleeps. After HALYARD_PENDING the request goes on. */
halyard_status halyard_request_wait(halyard_request request, int64_t timeout_ms);

/*
 * Stops the request. On return it no longer touches local memory, even if the peer has stalled.
 * It stays pending until the peer has answered for what was sent; its outcome is then
 * HALYARD_ERROR_CANCELLED, or HALYARD_OK if it was too late to stop.
 */
halyard_status halyard_request_cancel(halyard_request request);

/* Cancels the request and gives it up. It never waits for the peer, and never refuses. */
halyard_status halyard_request_release(halyard_request request);

/* ---- Notifications ---- */

/*
 * Sends a notification by itself, ordered with nothing, and does not wait. A later failure
 * goes to the log; to learn the outcome, post a request with no pieces. With 65,536 under
 * way from one engine it gives HALYARD_ERROR_BUSY.
 */
halyard_status halyard_notify(halyard_peer peer, const void *data, uint64_t length);

typedef struct halyard_notification {
	uint64_t size;
	/* The caller sets these two. */
	void *data;
	uint64_t room;
	/* The library sets the rest. A zero byte follows the sender's name. */
	uint64_t length;
	uint64_t sender_length;
	char sender[HALYARD_MAX_NAME + 1];
} halyard_notification;

/* Takes the engine's oldest notification, from any peer, added or not. One that does not fit is kept. */
halyard_status halyard_notification_take(halyard_engine engine, int64_t timeout_ms, halyard_notification *notification);

#ifdef __cplusplus
}
#endif

#endif
