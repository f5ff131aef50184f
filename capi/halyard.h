/*
 * Halyard for C99 and C++: devices and their memory, collectives among the ranks of a job,
 * symmetric memory, and the transfer engine. Link with `pkg-config --cflags --libs halyard`.
 *
 * Any thread may make any call, and nothing needs polling to progress. No call changes the
 * thread's current GPU context. No call keeps a pointer after it returns, except to
 * memory that it wraps, registers or leaves work on, and to a callback and its context.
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
#define HALYARD_API_VERSION 3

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
	/* The request was cancelled, or the thread's interrupt check has ended the wait. */
	HALYARD_ERROR_CANCELLED = -8,
	/* The key's region was deregistered, or belongs to another engine than the peer. */
	HALYARD_ERROR_STALE_KEY = -9,
	/* The GPU fails all work until the process restarts. */
	HALYARD_ERROR_DEVICE_LOST = -10,
	/* The peer or rank has ended or cannot be reached. A peer's handle stays lost. */
	HALYARD_ERROR_PEER_LOST = -11,
	/* The connection broke, but the peer has answered since. The request may be posted again. */
	HALYARD_ERROR_INTERRUPTED = -12,
	/* The result does not fit. Its length has been stored, and nothing is lost. */
	HALYARD_ERROR_TOO_SMALL = -13,
	HALYARD_ERROR_FORKED = -14,
	/* Some rank gave up, or the ranks' calls differ. The communicator or memory has failed on all. */
	HALYARD_ERROR_ABORTED = -15,
	/* A collective call ran out of time. If it had begun, it has failed on all ranks. */
	HALYARD_ERROR_TIMEOUT = -16
};

/* Returns a status's name, such as "HALYARD_OK". The text is static. */
const char *halyard_status_name(halyard_status status);

/* Explains this thread's latest error, or is "". It is valid until the thread's next error. */
const char *halyard_last_error(void);

/* Returns the rank that this thread's latest error names as its cause, or -1. */
int32_t halyard_last_error_rank(void);

/* ---- Conventions ---- */

/* No handle is zero, and none is given out twice. A call that fails to make one stores zero. */
typedef uint64_t halyard_device;
typedef uint64_t halyard_buffer;
typedef uint64_t halyard_stream;
typedef uint64_t halyard_event;
typedef uint64_t halyard_graph;
typedef uint64_t halyard_dmabuf;
typedef uint64_t halyard_job;
typedef uint64_t halyard_group;
typedef uint64_t halyard_comm;
typedef uint64_t halyard_window;
typedef uint64_t halyard_message;
typedef uint64_t halyard_symmem;
typedef uint64_t halyard_engine;
typedef uint64_t halyard_peer;
typedef uint64_t halyard_region;
typedef uint64_t halyard_grant;
typedef uint64_t halyard_request;

/*
 * A struct that begins with `size` may grow. Set that to its sizeof, and zero what you do
 * not use. An older library refuses a newer struct only if a field it lacks is not zero.
 *
 * A wait's timeout_ms is in milliseconds; 0 only looks, and a negative one has no limit.
 * When it runs out, a wait that can be taken up again gives HALYARD_PENDING.
 *
 * A call that gives up a handle keeps it after HALYARD_ERROR_BUSY, and may be made again.
 */
#define HALYARD_FOREVER (-1)

#define HALYARD_MAX_NAME 255
#define HALYARD_MAX_NOTIFICATION (1 << 20)

/*
 * Has this thread's long waits call check, on this thread and at least every 75 ms. If that
 * returns non-zero, the call gives HALYARD_ERROR_CANCELLED, and a collective fails on all
 * ranks. It is how an interpreter runs its signal handlers. NULL removes it.
 */
halyard_status halyard_thread_set_interrupt(int (*check)(void *context), void *context);

/* Returns this thread's check, or NULL, and stores its context unless that is NULL. It is for a check that wraps another. */
typedef int (*halyard_interrupt_check)(void *context);
halyard_interrupt_check halyard_thread_interrupt(void **context);

/* ---- Devices ---- */

typedef struct halyard_backend_info {
	uint64_t size;
	char name[32];
	/* What PyTorch and DLPack take its devices for: cuda, rocm, or a plug-in's device such as npu. "" if it does not say. */
	char tensor_device[32];
} halyard_backend_info;

/* The backends that this library knows, host included, by an index below their count. Neither call loads a vendor's library. */
halyard_status halyard_backend_count(uint32_t *count);
halyard_status halyard_backend_describe(uint32_t index, halyard_backend_info *info);

/* Counts the devices of a backend, such as cuda or host. NULL is HALYARD_BACKEND, else the first with a GPU, else host. */
halyard_status halyard_device_count(const char *backend, uint32_t *count);

/* Opens a device, any number of times. which is an index, a PCI bus id or a UUID; NULL is HALYARD_DEVICE, else the first. */
halyard_status halyard_device_open(const char *backend, const char *which, halyard_device *device);

/* The device is released with the last thing made on it. */
halyard_status halyard_device_close(halyard_device device);

typedef struct halyard_device_info {
	uint64_t size;
	uint64_t memory; /* in bytes */
	uint32_t index;
	uint32_t host_accessible; /* the CPU can use the device's addresses */
	char backend[32];
	char name[HALYARD_MAX_NAME + 1];
	char uuid[64];
	char bus_id[32]; /* "" if it is on no PCI bus */
} halyard_device_info;

halyard_status halyard_device_describe(halyard_device device, halyard_device_info *info);

/* Gives HALYARD_OK if the device has a capability, such as "dmabuf", or else HALYARD_ERROR_NOT_SUPPORTED with the reason. */
halyard_status halyard_device_supports(halyard_device device, const char *capability);

/* Stores the bytes that can still be allocated. */
halyard_status halyard_device_free_memory(halyard_device device, uint64_t *bytes);

/* ---- Memory ---- */

enum {
	HALYARD_HOST_MEMORY = 0,
	HALYARD_DEVICE_MEMORY = 1,
	HALYARD_PINNED_MEMORY = 2,   /* on the host, locked, and mapped for the device */
	HALYARD_MANAGED_MEMORY = 3,  /* moved between host and device on demand */
	HALYARD_SHAREABLE_MEMORY = 4 /* on the device, and mappable by other processes */
};

/* Allocates memory of undefined content, of any kind but HALYARD_HOST_MEMORY. The length may be 0. */
halyard_status halyard_buffer_alloc(halyard_device device, uint32_t memory, uint64_t length, halyard_buffer *buffer);

/* Makes a buffer of memory that something else allocated, and that outlives it. */
halyard_status halyard_buffer_wrap(halyard_device device, uint32_t memory, uint64_t address, uint64_t length, halyard_buffer *buffer);

/* Waits for the work queued on the buffer, and frees what the library allocated. */
halyard_status halyard_buffer_close(halyard_buffer buffer);

typedef struct halyard_buffer_info {
	uint64_t size;
	uint64_t length;
	uint64_t host_address;   /* 0 if the CPU cannot reach it */
	uint64_t device_address; /* 0 if the device cannot */
	uint32_t memory;
} halyard_buffer_info;

halyard_status halyard_buffer_describe(halyard_buffer buffer, halyard_buffer_info *info);

/*
 * A range of a buffer, in bytes, which every call checks. It will not grow. With one of the
 * constants below for a buffer, the offset is an address in any allocator's memory, which the
 * caller keeps in place until the work on it has finished. A span of zeros is empty.
 */
typedef struct halyard_span {
	halyard_buffer buffer;
	uint64_t offset;
	uint64_t length;
} halyard_span;

enum {
	HALYARD_HOST_ADDRESS = 0,
	HALYARD_DEVICE_ADDRESS = 1,
	HALYARD_UNCHECKED_HOST_ADDRESS = 2 /* the caller vouches for it, and saves a touch of each page; a bad one crashes */
};

/* Return the span at an address of the host, or of the device that serves the call. */
halyard_span halyard_host_span(const void *address, uint64_t length);
halyard_span halyard_device_span(const void *address, uint64_t length);

/* These and all other calls that take a stream queue their work there. With stream 0 they return when it is done. */
halyard_status halyard_copy(halyard_device device, halyard_span to, halyard_span from, halyard_stream stream);
halyard_status halyard_fill(halyard_device device, halyard_span to, uint8_t value, halyard_stream stream);

/* Pins host memory and maps it for the device, as a buffer whose close undoes that. The span needs no alignment. */
halyard_status halyard_host_register(halyard_device device, halyard_span span, halyard_buffer *buffer);

/* Exports exactly the span, whose address and length must be multiples of the page size. */
enum { HALYARD_DMABUF_EXACT = 1 };

/* Exports the pages that hold the span as a Linux DMA-buf, for a NIC. It keeps a buffer's memory in place until it is closed. */
halyard_status halyard_dmabuf_export(halyard_device device, halyard_span span, uint32_t flags, halyard_dmabuf *dmabuf);

typedef struct halyard_dmabuf_info {
	uint64_t size;
	uint64_t offset, length; /* of the span within the DMA-buf */
	int32_t descriptor;      /* which halyard_dmabuf_close closes */
} halyard_dmabuf_info;

halyard_status halyard_dmabuf_describe(halyard_dmabuf dmabuf, halyard_dmabuf_info *info);
halyard_status halyard_dmabuf_close(halyard_dmabuf dmabuf);

/* ---- Streams and events ---- */

enum { HALYARD_STREAM_HIGH_PRIORITY = 1 };

halyard_status halyard_stream_create(halyard_device device, uint32_t flags, halyard_stream *stream);

/* Makes a stream of the vendor's handle of one that outlives it, such as a cudaStream_t, hipStream_t or aclrtStream. 0 is the vendor's default stream. */
halyard_status halyard_stream_wrap(halyard_device device, uint64_t native, halyard_stream *stream);

/* Stores the vendor's handle. */
halyard_status halyard_stream_native(halyard_stream stream, uint64_t *native);

/* Waits for the work queued so far. A stream whose work has failed gives that error from then on. */
halyard_status halyard_stream_wait(halyard_stream stream, int64_t timeout_ms);

/* Marks the work queued so far with the event. */
halyard_status halyard_stream_record(halyard_stream stream, halyard_event event);

/* Blocks the stream until the event, as it is recorded now, is reached. */
halyard_status halyard_stream_wait_event(halyard_stream stream, halyard_event event);

/* Queues a store to an aligned span of 8 bytes that the device can reach. Whoever sees the value also sees the earlier work. */
halyard_status halyard_stream_write_value(halyard_stream stream, halyard_span word, uint64_t value);

/* Blocks the stream until such a word is at least the value. Nothing else releases it. */
halyard_status halyard_stream_wait_value(halyard_stream stream, halyard_span word, uint64_t value);

halyard_status halyard_stream_close(halyard_stream stream);

halyard_status halyard_event_create(halyard_device device, halyard_event *event);
halyard_status halyard_event_wait(halyard_event event, int64_t timeout_ms);
halyard_status halyard_event_close(halyard_event event);

/* ---- Graphs ---- */

/*
 * A stream that is being captured, by these calls or by the vendor's, records copies, fills, values,
 * events, symmetric memory's barrier, and the collectives of a library that has "graphs". HIP records
 * no values, and so no such barrier. A stream refuses other calls with HALYARD_ERROR_NOT_SUPPORTED, and
 * the capture stays valid. While a graph lives, closing a buffer, window or communicator that it uses
 * gives HALYARD_ERROR_BUSY.
 */
halyard_status halyard_stream_begin_capture(halyard_stream stream);
halyard_status halyard_stream_end_capture(halyard_stream stream, halyard_graph *graph);

/* Stores whether the stream is being captured, whoever began that. A device without "graphs" cannot tell, and says no. */
halyard_status halyard_stream_is_captured(halyard_stream stream, uint32_t *captured);

/* Queues the graph's work. The stream fails with the communicators and symmetric memory that it uses. */
halyard_status halyard_stream_replay(halyard_stream stream, halyard_graph graph, int64_t timeout_ms);

/* Waits for the graph's replays, and destroys it. */
halyard_status halyard_graph_close(halyard_graph graph);

/* ---- Jobs and groups ---- */

/* What is zero, NULL or "" comes from the variable as it is at the call, and then from the launcher. */
typedef struct halyard_job_options {
	uint64_t size;
	uint32_t rank, ranks;  /* HALYARD_RANK and HALYARD_SIZE, if ranks is 0 */
	const char *name;      /* HALYARD_JOB: tells this job from others */
	const char *address;   /* HALYARD_ADDRESS: rank 0's host, or host:port, between machines */
	const char *secret;    /* HALYARD_SECRET: equal on all ranks, between machines */
	const char *backend;   /* HALYARD_BACKEND */
	const char *device;    /* HALYARD_DEVICE; default the rank's number on its machine */
	const char *transport; /* tcp or ofi treats each rank as a machine of its own */
	uint64_t silence_ms;   /* HALYARD_SILENCE: how long a rank may go unheard; default 30000 */
	uint64_t watchdog_ms;  /* HALYARD_WATCHDOG: how long a collective may take, on a stream too; default no limit */
	uint32_t join;         /* HALYARD_JOIN: this rank is a newcomer, which halyard_job_grow admits */
	uint32_t no_launcher;  /* the launcher plays no part: ranks, name and address say which job this is */
} halyard_job_options;

/*
 * Joins the job, opens this rank's device and makes a communicator of all ranks. If any rank
 * fails, all do, with an error that names it. options may be NULL.
 */
halyard_status halyard_job_join(const halyard_job_options *options, int64_t timeout_ms, halyard_job *job);

/* The three handles belong to the job, and cannot be closed by themselves. */
typedef struct halyard_job_info {
	uint64_t size;
	halyard_group group;
	halyard_device device;
	halyard_comm comm;
} halyard_job_info;

halyard_status halyard_job_describe(halyard_job job, halyard_job_info *info);

/*
 * These are collective, and replace the job's group and communicator: describe it again. Rebuild
 * follows a failed collective. Shrink goes on with the survivors. Grow waits for newcomers.
 */
halyard_status halyard_job_rebuild(halyard_job job, int64_t timeout_ms);
halyard_status halyard_job_shrink(halyard_job job, int64_t timeout_ms);
halyard_status halyard_job_grow(halyard_job job, uint32_t ranks, int64_t timeout_ms);

/* Leaves the job, and waits for no other rank. Groups and communicators that were made from it stay usable. */
halyard_status halyard_job_close(halyard_job job);

typedef struct halyard_group_info {
	uint64_t size;
	uint32_t rank, ranks;
	uint32_t local_rank; /* how many lower ranks of the job are on this machine */
	uint32_t machine, machines;
	uint32_t epoch; /* how often the job has shrunk or grown */
} halyard_group_info;

halyard_status halyard_group_describe(halyard_group group, halyard_group_info *info);

/* Stores the number that a rank had before the shrink or grow that made the group, or -1. */
halyard_status halyard_group_previous_rank(halyard_group group, uint32_t rank, int32_t *previous);

/* Makes a group of the listed ranks, in that order. Only they call it, with the same name and list. */
halyard_status halyard_group_form(halyard_group group, const char *name, const uint32_t *ranks, uint32_t count, int64_t timeout_ms,
                                  halyard_group *formed);

halyard_status halyard_group_close(halyard_group group);

/* ---- Communicators ---- */

/* Makes a communicator of the group's ranks, each with its device, and with the job's options. It is collective. */
halyard_status halyard_comm_create(halyard_group group, halyard_device device, int64_t timeout_ms, halyard_comm *comm);

/* Makes one communicator of the ranks that pass the same color, ordered by key. It is collective. Color -1 stores 0. */
halyard_status halyard_comm_split(halyard_comm comm, int32_t color, int32_t key, int64_t timeout_ms, halyard_comm *part);

typedef struct halyard_comm_info {
	uint64_t size;
	uint32_t rank, ranks;
	uint64_t calls, bytes; /* that this rank has made and passed so far */
	char library[32];
} halyard_comm_info;

halyard_status halyard_comm_describe(halyard_comm comm, halyard_comm_info *info);

/* Is halyard_device_supports for what all ranks' libraries have, such as "window_register". */
halyard_status halyard_comm_supports(halyard_comm comm, const char *capability);

/* Gives HALYARD_OK, or the error with which the communicator has failed. */
halyard_status halyard_comm_check(halyard_comm comm);

/* Counts the live graphs, of any library, in whose capture it was called. Its close would wait for them. */
halyard_status halyard_comm_count_graphs(halyard_comm comm, uint64_t *count);

#define HALYARD_ANY_RANK (-1)

/*
 * Fails the communicator on all ranks; it must still be closed. Their error names the given rank
 * as at fault or, with HALYARD_ANY_RANK, the one that holds up this rank's calls.
 */
halyard_status halyard_comm_abort(halyard_comm comm, int32_t rank, const char *reason);

/* Is for a thread that has waited too long. It gives HALYARD_ERROR_TIMEOUT with that same error, and fails nothing. */
halyard_status halyard_comm_explain(halyard_comm comm, const char *reason);

/* Waits a while for this rank's calls and posted sends, and leaves. After HALYARD_ERROR_BUSY, abort it and call again. */
halyard_status halyard_comm_close(halyard_comm comm);

/* Allocates memory that can be registered, or made a window. */
halyard_status halyard_comm_alloc(halyard_comm comm, uint64_t length, halyard_buffer *buffer);

enum {
	HALYARD_WINDOW_ASYMMETRIC = 1, /* ranks may pass different offsets into it to one collective */
	HALYARD_WINDOW_LOCAL = 2       /* it only tells this rank's library of the memory, and is not collective */
};

/* Registers equally long spans from halyard_comm_alloc on all ranks. Collectives within them work in place. */
halyard_status halyard_window_register(halyard_comm comm, halyard_span span, uint32_t flags, int64_t timeout_ms, halyard_window *window);

/* Waits until no call made so far can touch the window, from any rank. It is for memory that is reused after a failure. */
halyard_status halyard_window_drain(halyard_window window, int64_t timeout_ms);

halyard_status halyard_window_close(halyard_window window);

/* ---- Collectives ---- */

enum {
	HALYARD_INT8 = 0,
	HALYARD_UINT8 = 1,
	HALYARD_INT32 = 2,
	HALYARD_UINT32 = 3,
	HALYARD_INT64 = 4,
	HALYARD_UINT64 = 5,
	HALYARD_FLOAT16 = 6,
	HALYARD_FLOAT32 = 7,
	HALYARD_FLOAT64 = 8,
	HALYARD_BFLOAT16 = 9,
	HALYARD_FLOAT8_E4M3 = 10,
	HALYARD_FLOAT8_E5M2 = 11,
	HALYARD_INT16 = 12,
	HALYARD_BOOL = 13
};

enum {
	HALYARD_SUM = 0,
	HALYARD_PROD = 1,
	HALYARD_MAX = 2,
	HALYARD_MIN = 3,
	HALYARD_AVG = 4,
	HALYARD_BIT_AND = 5,
	HALYARD_BIT_OR = 6,
	HALYARD_BIT_XOR = 7,
	HALYARD_PREMUL_SUM = 256 /* in a halyard_call: this rank's input times its factor */
};

/* A range of a span, in elements. It will not grow. A list of parts has one for each rank. */
typedef struct halyard_part {
	uint64_t offset;
	uint64_t count;
} halyard_part;

/*
 * All ranks make the same collectives in the same order. Counts come from the spans' lengths.
 * In place, the smaller span is this rank's block of the larger. A span that this rank does
 * not use is ignored. On a stream, the timeout covers only the queueing.
 *
 * A call that is refused for its arguments has not begun. One that fails or times out later
 * fails the communicator on all ranks, with an error that names the rank at fault.
 */
halyard_status halyard_all_reduce(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, uint32_t op,
                                  halyard_stream stream, int64_t timeout_ms);
halyard_status halyard_reduce(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, uint32_t op, int32_t root,
                              halyard_stream stream, int64_t timeout_ms);
halyard_status halyard_reduce_scatter(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, uint32_t op,
                                      halyard_stream stream, int64_t timeout_ms);
halyard_status halyard_reduce_scatter_v(halyard_comm comm, halyard_span send, const halyard_part *send_parts, halyard_span recv,
                                        uint32_t type, uint32_t op, halyard_stream stream, int64_t timeout_ms);
halyard_status halyard_broadcast(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, int32_t root,
                                 halyard_stream stream, int64_t timeout_ms);
halyard_status halyard_all_gather(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, halyard_stream stream,
                                  int64_t timeout_ms);
halyard_status halyard_all_gather_v(halyard_comm comm, halyard_span send, halyard_span recv, const halyard_part *recv_parts,
                                    uint32_t type, halyard_stream stream, int64_t timeout_ms);
halyard_status halyard_gather(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, int32_t root,
                              halyard_stream stream, int64_t timeout_ms);
halyard_status halyard_scatter(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, int32_t root,
                               halyard_stream stream, int64_t timeout_ms);
halyard_status halyard_all_to_all(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, halyard_stream stream,
                                  int64_t timeout_ms);
halyard_status halyard_all_to_all_v(halyard_comm comm, halyard_span send, const halyard_part *send_parts, halyard_span recv,
                                    const halyard_part *recv_parts, uint32_t type, halyard_stream stream, int64_t timeout_ms);
halyard_status halyard_barrier(halyard_comm comm, halyard_stream stream, int64_t timeout_ms);

/* These two are ordered with the collectives, and a send may wait for its receive. */
halyard_status halyard_send(halyard_comm comm, halyard_span send, uint32_t type, int32_t peer, halyard_stream stream, int64_t timeout_ms);
halyard_status halyard_recv(halyard_comm comm, halyard_span recv, uint32_t type, int32_t peer, halyard_stream stream, int64_t timeout_ms);

enum {
	HALYARD_ALL_REDUCE = 1,
	HALYARD_REDUCE = 2,
	HALYARD_REDUCE_SCATTER = 3,
	HALYARD_REDUCE_SCATTER_V = 4,
	HALYARD_BROADCAST = 5,
	HALYARD_ALL_GATHER = 6,
	HALYARD_ALL_GATHER_V = 7,
	HALYARD_GATHER = 8,
	HALYARD_SCATTER = 9,
	HALYARD_ALL_TO_ALL = 10,
	HALYARD_ALL_TO_ALL_V = 11,
	HALYARD_SEND = 12,
	HALYARD_RECV = 13
};

/* One of the calls above, as data. Those of one array have the same size. */
typedef struct halyard_call {
	uint64_t size;
	uint32_t kind;
	uint32_t type;
	uint32_t op;
	int32_t peer; /* or the root */
	halyard_span send;
	halyard_span recv;
	const halyard_part *send_parts;
	const halyard_part *recv_parts;
	double factor;
} halyard_call;

/*
 * Issues the calls together. Their sends and receives progress at the same time, so they may
 * depend on each other. No call may write what another uses. If one is refused, none is issued.
 */
halyard_status halyard_comm_run(halyard_comm comm, const halyard_call *calls, uint64_t count, halyard_stream stream, int64_t timeout_ms);

/* ---- Posted messages ---- */

/*
 * Start a send or a receive of equally many bytes, which progresses in the background. Those
 * with one sender and tag match in order. They are ordered with no other call and no stream.
 */
halyard_status halyard_post_send(halyard_comm comm, halyard_span send, int32_t peer, uint32_t tag, halyard_message *message);
halyard_status halyard_post_recv(halyard_comm comm, halyard_span recv, int32_t peer, uint32_t tag, halyard_message *message);

/*
 * Waits, and stores the rank at the other end unless peer is NULL. The message's result gives up its handle.
 * Closing a communicator ends its messages. Of results that nobody takes, a later close keeps only the latest 4,096.
 */
halyard_status halyard_message_wait(halyard_message message, int64_t timeout_ms, int32_t *peer);

/* Fails the communicator unless the message is done, and names the rank that holds it up. A wait then has the result at once. */
halyard_status halyard_message_abort(halyard_message message, const char *reason);

/* ---- Symmetric memory ---- */

/*
 * Equally much memory on every rank of one machine or NVLink domain, each mapped into every rank, with signals and a barrier.
 * It fails on all ranks when a wait can no longer be met, a barrier is given up, or a rank aborts it.
 */

enum { HALYARD_MULTICAST_AUTO = 0, HALYARD_MULTICAST_OFF = 1, HALYARD_MULTICAST_REQUIRED = 2 };

/* All ranks pass the same. */
typedef struct halyard_symmem_options {
	uint64_t size;
	uint32_t channels; /* signals from each rank to each; default 8, at most 1024 */
	uint32_t multicast;
} halyard_symmem_options;

/* These two are collective, and options may be NULL. The span lies in HALYARD_SHAREABLE_MEMORY, alike on all ranks. */
halyard_status halyard_symmem_alloc(halyard_group group, halyard_device device, uint64_t length, const halyard_symmem_options *options,
                                    int64_t timeout_ms, halyard_symmem *symmem);
halyard_status halyard_symmem_register(halyard_group group, halyard_device device, halyard_span span, const halyard_symmem_options *options,
                                       int64_t timeout_ms, halyard_symmem *symmem);

/* The spans' buffers, whose addresses halyard_buffer_describe gives, cannot be closed by themselves. */
typedef struct halyard_symmem_info {
	uint64_t size;
	uint32_t rank, ranks;
	uint64_t stride;
	halyard_span local; /* this rank's memory */
	halyard_span flat;  /* has rank i's at i times the stride; both are 0 where ranks are mapped apart, as on cann */
} halyard_symmem_info;

halyard_status halyard_symmem_describe(halyard_symmem symmem, halyard_symmem_info *info);

/* Stores the span of a rank's memory, within the flat one if there is one. */
halyard_status halyard_symmem_peer(halyard_symmem symmem, int32_t rank, halyard_span *span);

/* Stores the span that writes to all ranks at once, or gives HALYARD_ERROR_NOT_SUPPORTED with the reason. */
halyard_status halyard_symmem_multicast(halyard_symmem symmem, halyard_span *span);

/* Adds to the counter that the peer keeps for this rank on the channel. Whoever sees the sum also sees the earlier writes. */
halyard_status halyard_symmem_signal(halyard_symmem symmem, int32_t peer, uint32_t channel, uint64_t add, halyard_stream stream);

/* Waits until the peer's signals on the channel add up to the total. It can be taken up again. */
halyard_status halyard_symmem_wait(halyard_symmem symmem, int32_t peer, uint32_t channel, uint64_t total, halyard_stream stream,
                                   int64_t timeout_ms);

halyard_status halyard_symmem_barrier(halyard_symmem symmem, halyard_stream stream, int64_t timeout_ms);

/* Gives HALYARD_OK, or the error with which the memory has failed. */
halyard_status halyard_symmem_check(halyard_symmem symmem);

halyard_status halyard_symmem_abort(halyard_symmem symmem, const char *reason);

/* Ends this rank's use of the others' memory, and waits until they have drained, closed or died. Nobody writes to its own after that. */
halyard_status halyard_symmem_drain(halyard_symmem symmem, int64_t timeout_ms);

/* Waits for no other rank. */
halyard_status halyard_symmem_close(halyard_symmem symmem);

/* ---- Engines ---- */

/*
 * An engine reads and writes host and GPU memory of processes that come and go, outside any job.
 * The owner of some memory creates an engine, registers the memory and publishes its metadata.
 * Another engine adds that as a peer, prepares a request and posts it.
 */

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
	const char *nic;        /* HALYARD_NIC: RDMA devices, which commas separate, such as mlx5_0,mlx5_1; default the nearest */

	uint64_t connect_timeout_ms; /* bounds a connection's set-up; default 5000 */
	uint64_t peer_timeout_ms;    /* how long a peer that work depends on may be silent; default 30000 */
	uint64_t close_timeout_ms;   /* bounds each wait in destroy and deregister; default 5000 */

	/*
	 * Hears, one line at a time, of failures that no call can return. It runs on any thread,
	 * never after the engine is destroyed, and must not call the library. It may be NULL.
	 */
	void (*log)(void *context, const char *line);
	void *log_context;

	const char *secret; /* what halyard_peer_dial must know, in at most HALYARD_MAX_NAME bytes; default a random one */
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

typedef struct halyard_engine_info {
	uint64_t size;
	uint64_t peers; /* added or connected by themselves, and not lost */
	/* What others pass to halyard_peer_dial. */
	char address[2 * (HALYARD_MAX_NAME + 1)];
	char secret[HALYARD_MAX_NAME + 1];
} halyard_engine_info;

halyard_status halyard_engine_describe(halyard_engine engine, halyard_engine_info *info);

/* The requests that this engine has posted and that have finished. What peers do to its memory is in their own. */
typedef struct halyard_stats {
	uint64_t size;
	uint64_t transfers; /* writes, reads, sends and receives that succeeded */
	uint64_t errors;    /* those that failed or were cancelled */
	uint64_t bytes_out, bytes_in;
} halyard_stats;

/* Counts one transport, which is shm, tcp or ofi, or with NULL all. */
halyard_status halyard_engine_stats(halyard_engine engine, const char *transport, halyard_stats *stats);

/* ---- Regions ---- */

/* Names a region to peers, for one registration. Copy it, and send it by any means. */
typedef struct halyard_key {
	uint8_t bytes[64];
} halyard_key;

/* What peers may do. The engine's own requests may read and write any of its regions. */
enum { HALYARD_PRIVATE = 0, HALYARD_READ_ONLY = 1, HALYARD_READ_WRITE = 2 };

typedef struct halyard_region_options {
	uint64_t size;
	uint64_t address;
	uint64_t length;
	uint32_t memory; /* HALYARD_HOST_MEMORY or HALYARD_DEVICE_MEMORY */
	uint32_t access; /* HALYARD_PRIVATE, HALYARD_READ_ONLY or HALYARD_READ_WRITE */

	/* For device memory: the vendor's number of the GPU in this process, and the vendor, which a machine with several needs. */
	uint64_t device;
	const char *backend; /* such as cuda, hip or cann; default HALYARD_BACKEND, else the first that has a GPU, if the memory is its own */

	/* If it is not empty, the metadata lists the key under this name, which must be free. */
	const void *name;
	uint64_t name_length;

	/*
	 * Unless it is 0, the region lies in this buffer: address is an offset, and memory, device and
	 * backend are ignored. Peers on this machine map HALYARD_SHAREABLE_MEMORY, which is the fastest path.
	 */
	halyard_buffer buffer;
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

/*
 * Connects to the engine at an address, and learns the keys of its named regions. If the time
 * runs out, it gives HALYARD_ERROR_TIMEOUT. The handle is lost with its connection: dial again.
 */
halyard_status halyard_peer_dial(halyard_engine engine, const char *address, const char *secret, int64_t timeout_ms, halyard_peer *peer);

/*
 * Makes a handle of the peer that an event, a notification or an envelope names, which may have
 * connected by itself. The handle is lost with that connection, which it need not keep open.
 */
halyard_status halyard_peer_find(halyard_engine engine, uint64_t id, halyard_peer *peer);

typedef struct halyard_peer_info {
	uint64_t size;
	uint64_t id; /* tells one engine from all others, within this process; it is not a handle */
	uint64_t name_length;
	char name[HALYARD_MAX_NAME + 1];
	char transport[8]; /* "" until it has connected */
} halyard_peer_info;

halyard_status halyard_peer_describe(halyard_peer peer, halyard_peer_info *info);

/* Counts the peer's latest connection. */
halyard_status halyard_peer_stats(halyard_peer peer, halyard_stats *stats);

typedef struct halyard_peer_event {
	uint64_t size;
	uint64_t id;
	/* HALYARD_OK: it has connected. HALYARD_ERROR_CLOSED: both ends have removed it. Any other: it is lost. */
	halyard_status status;
	uint64_t name_length;
	char name[HALYARD_MAX_NAME + 1];
	char reason[512];
} halyard_peer_event;

/* Takes the oldest of the engine's latest 4,096 events. A peer's notifications are queued before it is lost. */
halyard_status halyard_peer_event_take(halyard_engine engine, int64_t timeout_ms, halyard_peer_event *event);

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

/* Waits until the peer's signals have raised the counter at that offset of a local region to at least the value. */
halyard_status halyard_peer_wait_value(halyard_peer peer, halyard_region region, uint64_t offset, uint64_t value, int64_t timeout_ms);

/*
 * Cancels the requests made with this handle, which must still be released, and gives it up.
 * The peer's own requests go on: a connection ends once neither engine has a handle of the other.
 */
halyard_status halyard_peer_remove(halyard_peer peer);

/* ---- Grants ---- */

/* A range of a region, in bytes. It will not grow. */
typedef struct halyard_range {
	uint64_t offset;
	uint64_t length;
} halyard_range;

/*
 * Lets one peer reach some ranges of a region, even a private one, HALYARD_READ_ONLY or HALYARD_READ_WRITE. The
 * offsets of the grant's key count through the ranges back to back. They may overlap only if it is read-only.
 */
halyard_status halyard_grant_create(halyard_region region, halyard_peer peer, const halyard_range *ranges, uint64_t count, uint32_t access,
                                    halyard_grant *grant);

halyard_status halyard_grant_key(halyard_grant grant, halyard_key *key);

/*
 * Refuses the key at once, waits until no transfer through it can touch the memory, and gives
 * up the handle. If the time runs out, as it may with a suspended peer, it gives HALYARD_ERROR_BUSY.
 */
halyard_status halyard_grant_revoke(halyard_grant grant, int64_t timeout_ms);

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
 * that uses the memory first, or use halyard_request_post_ordered.
 */
halyard_status halyard_request_post(halyard_request request, const halyard_post_options *options);

typedef struct halyard_order {
	uint64_t size;
	/* Unless it is 0, the request waits for this event, and fails if the work before it does. Keep it open until then. */
	halyard_event after;
	/* Unless the key is NULL, this is added to the aligned 64-bit counter at that offset behind it, once all the data has moved. */
	const halyard_key *signal_key;
	uint64_t signal_offset;
	uint64_t signal_add;
} halyard_order;

/* Is halyard_request_post in a stream's order. A stream can wait for the counter if that is pinned or registered. */
halyard_status halyard_request_post_ordered(halyard_request request, const halyard_post_options *options, const halyard_order *order);

/*
 * Returns HALYARD_PENDING, or the outcome of the latest post. HALYARD_OK means that the bytes
 * are at their destination and the notification is queued. After an error some may have moved.
 * HALYARD_ERROR_BUSY is an outcome too: the peer refused the notification, having 64 MiB of
 * this engine's unread. Before the first post it gives HALYARD_ERROR_INVALID_ARGUMENT.
 * Once a thread has done nothing but poll one request for 0.2 ms, or a transfer of 8 MiB or more
 * for 0.01 ms, a poll waits up to 1 ms for it.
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

/* ---- Messages between engines ---- */

/* A NULL tag is that of untagged messages, which never match tagged ones. It will not grow. */
typedef struct halyard_tag {
	uint64_t value;
	uint64_t ignore; /* bits in which a receive or a probe takes any value */
} halyard_tag;

/*
 * These two start a request, which cannot be posted again and must be released. The span is
 * of a buffer or at a host address. Messages from one peer match in the order of sending.
 * A send waits for the event unless that is 0, and holds back later sends to the peer.
 */
halyard_status halyard_request_send(halyard_peer peer, halyard_span span, const halyard_tag *tag, halyard_event after, halyard_request *request);

/*
 * Peer 0 is any. A longer message is cut to the span, and gives HALYARD_ERROR_INVALID_ARGUMENT.
 * Once a message has matched, it is too late to stop: cancel and release wait for it, or for the loss of its sender.
 */
halyard_status halyard_request_recv(halyard_engine engine, halyard_peer peer, halyard_span span, const halyard_tag *tag,
                                    halyard_request *request);

/* Describes a message as it was sent. */
typedef struct halyard_envelope {
	uint64_t size;
	uint64_t sender_id;
	uint64_t length;
	uint64_t tag;
	uint32_t tagged;
} halyard_envelope;

/* Describes the message that a receive has matched, or gives HALYARD_PENDING. */
halyard_status halyard_request_envelope(halyard_request request, halyard_envelope *envelope);

/* Describes the message that a receive would take, and leaves it. */
halyard_status halyard_engine_probe(halyard_engine engine, halyard_peer peer, const halyard_tag *tag, int64_t timeout_ms,
                                    halyard_envelope *envelope);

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
	uint64_t sender_id; /* for halyard_peer_find */
} halyard_notification;

/* Takes the engine's oldest notification, from any peer, added or not. One that does not fit is kept. */
halyard_status halyard_notification_take(halyard_engine engine, int64_t timeout_ms, halyard_notification *notification);

#ifdef __cplusplus
}
#endif

#endif
