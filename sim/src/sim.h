// The core that all simulated drivers share. One lock guards all of its state: every
// function here expects it held, and only those that say so release it.
#ifndef HALYARD_SIM_H
#define HALYARD_SIM_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define BIT(n) (1u << (n))

#define TRY(call) \
	do { \
		int failure = (call); \
		if (failure) return failure; \
	} while (0)

// RULE refuses the call in progress, as a violation, unless the condition holds.
#define RULE(condition, code, ...) \
	do { \
		if (!(condition)) return violation(code, __VA_ARGS__); \
	} while (0)

// Lists are singly linked through a field named next.
#define EACH(item, list) for (__typeof__(list) item = (list); item; item = item->next)
#define PUSH(list, item) ((item)->next = (list), (list) = (item))
#define UNLINK(list, item) \
	do { \
		__typeof__(list) *link = &(list); \
		while (*link != (item)) link = &(*link)->next; \
		*link = (item)->next; \
	} while (0)

// These are CUDA's numbers. A front translates them for a vendor that has others.
enum {
	OK = 0,
	INVALID_VALUE = 1,
	OUT_OF_MEMORY = 2,
	NOT_INITIALIZED = 3,
	INVALID_DIRECTION = 21,
	NO_DEVICE = 100,
	INVALID_DEVICE = 101,
	INVALID_CONTEXT = 201,
	PEER_ACCESS_UNSUPPORTED = 217,
	INVALID_PTX = 218,
	OPERATING_SYSTEM = 304,
	INVALID_HANDLE = 400,
	ILLEGAL_STATE = 401,
	NOT_FOUND = 500,
	NOT_READY = 600,
	ILLEGAL_ADDRESS = 700,
	PEER_ACCESS_ALREADY_ENABLED = 704,
	CONTEXT_IS_DESTROYED = 709,
	ALREADY_REGISTERED = 712,
	NOT_REGISTERED = 713,
	MISALIGNED_ADDRESS = 716,
	NOT_PERMITTED = 800,
	NOT_SUPPORTED = 801,
	CAPTURE_UNSUPPORTED = 900,
	CAPTURE_INVALIDATED = 901,
	CAPTURE_MERGE = 902,
	CAPTURE_UNMATCHED = 903,
	CAPTURE_UNJOINED = 904,
	CAPTURE_ISOLATION = 905,
	CAPTURE_IMPLICIT = 906,
	CAPTURED_EVENT = 907,
	CAPTURE_WRONG_THREAD = 908,
	UNKNOWN = 999,
};

enum { MAX_DEVICES = 32, MAX_QUEUES = 32 };
enum { NEVER = INT32_MAX }; // in place of a version
#define DEVICE_MEMORY ((size_t)64 << 30)

typedef unsigned long long address_t;
typedef unsigned long long handle_t;

static inline size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }
static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static inline bool fits(size_t offset, size_t size, size_t total) { return offset <= total && size <= total - offset; }
static inline bool overlap(address_t a, size_t a_size, address_t b, size_t b_size) {
	return a < b + b_size && b < a + a_size;
}

// The front defines the vendor.

// A filter is a variable that picks among the devices which the filter before it has left.
struct filter {
	const char *variable, *fallback;
	const char *all;     // a value that picks them all
	bool skips_repeats; // otherwise one hides every device
};

extern const struct vendor {
	const char *name, *device_name, *version_variable, *queues_variable;
	struct filter filters[2];
	const char *lacks;       // capabilities that it never offers
	const char *works_since; // "CAPABILITY=VERSION,..."
	int pci_domain, driver_version, queues, compute_major, compute_minor;
	size_t granularity;
	unsigned recommended_granules; // in the recommended multicast granularity
	int vmm_dmabuf_refusal;
	int retain_counts_since; // before, a retained handle is borrowed from its mapping
	int keeps_error_since;   // before, each call replaces the last error
	bool counts_contexts;    // false where a context needs no retaining
	bool ignores_read_only;  // on a mapping that is already writable
	bool text_uuid, lowercase_bus_id;
	bool plain_waits;        // a wait for a value does not wrap around
	bool locks_streams;      // against other threads, while one synchronizes
	bool hangs_on_freed_ipc;
	bool own_queues; // no two streams share one
} vendor;

// variables.c

const char *variable_text(const char *variable);
size_t variable_number(const char *variable, size_t otherwise, size_t limit);
void variable_reject(const char *variable, const char *wanted);
const char *list_next(const char *entry);
int list_code(const char *list, const char *name, int otherwise);
int first_version(const char *lacks, const char *since, const char *part, const char *stem, int otherwise);

// settings.c

extern struct settings {
	int devices, queues, driver_version, compute_major, compute_minor, multicast_slots, writes_ordering;
	int imex;           // the channel that this process has, or 0
	int domain_devices; // in each NVLink domain
	bool mig;
	int ccl_delay; // microseconds
	size_t granularity, multicast_granularity, page_size;
	const char *log, *hide, *off, *traps, *refuse;
} settings;

bool symbol_present(const char *symbol, int since);
bool offered(const char *capability);
bool trap_is_set(const char *trap);

// call.c

// A call that takes something away acts before it waits for the device, so that queued work
// which still needs it fails. One that gives something waits first. A capture may forbid any call
// that needs a context and is not SAFE.
enum needs { NOTHING = 0, DRIVER = 1, CONTEXT = 2 | DRIVER, UNCOUNTED = 4, WAITS_BEFORE = 8, WAITS_AFTER = 16, SAFE = 32 };

extern __thread bool in_host_function;
extern __thread const char *current_call;

void lock(void);
void unlock(void);
void await(pthread_cond_t *condition); // releases the lock
void back_off(unsigned *attempts);     // releases the lock
bool thread_start(void *(*run)(void *), void *argument);
double milliseconds_now(void);
void *zeroed(size_t size);
void *resized(void *array, size_t size);
int call_begin(const char *symbol, enum needs needs); // releases the lock
int call_end(int code, enum needs needs);             // releases the lock
int take_last_error(void);
int violation(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *violation_latest(void);
void violations_report(FILE *out);

// fault.c

void faults_plan(const char *list, bool record);
int fault_for(const char *symbol, bool counted);
void calls_report(FILE *out);
void fired_report(FILE *out);

// device.c

// A queue runs the work of its streams one piece at a time, in order of submission.
struct queue {
	uint64_t submitted, finished;
	pthread_cond_t advanced;
};

// A device is also its own primary context.
struct device {
	int ordinal, physical;
	int retains;
	int sticky;     // the error that it has failed with for good
	unsigned peers; // ordinals whose allocations it may reach
	struct stream *default_stream;

	struct queue queues[MAX_QUEUES];
	unsigned streams_made;
	size_t unfinished;  // work on all queues
	int holders;        // calls that wait for that work, and meanwhile hold up all others
	const char *holder; // the latest of them
};

extern struct device devices[MAX_DEVICES];
extern int device_count, queue_count;
extern __thread struct device *current;

int driver_init(unsigned flags);
int device_check(int ordinal);
int device_get(int *device, int ordinal);
int device_name(char *name, int length, int ordinal);
int device_uuid(void *uuid, int ordinal);
int device_bus_id(char *id, int length, int ordinal);
int device_total_memory(size_t *size, int ordinal);
int device_can_access_peer(int *can, int ordinal, int peer);
int device_fail(struct device *device, int code);
void device_hold(struct device *device);
bool device_is_idle(const struct device *device);
void device_release(struct device *device);
int device_drain(struct device *device); // releases the lock
void holders_report(FILE *out);
int context_retain(void **context, int ordinal);
int context_release(int ordinal);
int context_set(void *context);
int context_enable_peer(void *context);
int contexts_live(void);

// backing.c

// A locator lets another process of the same user open a backing.
struct locator {
	int pid, fd;
	uint64_t inode;
};

enum { MAX_MEMBERS = 128 };

// A member is one binding of memory to a multicast object; size 0 marks a free entry.
struct member {
	struct locator memory;
	int physical;
	size_t offset, memory_offset, size;
};

// The trailer follows a backing's bytes in its file, so every process sees the same one.
struct trailer {
	size_t size;
	int physical; // -1 unless it is device memory
	bool virtual, shareable, rdma, freed; // shareable is by descriptor
	bool on_host;       // virtual memory of a NUMA node
	int imex, domain;   // the channel is 0 unless it has a fabric handle
	unsigned team_size; // 0 unless it is a multicast object, which the rest describes
	unsigned added;     // physical devices
	int members_used;
	pthread_mutex_t lock;
	struct member members[MAX_MEMBERS];
};

// A backing is physical memory or a multicast object: a memfd, mapped where only we look.
struct backing {
	struct backing *next;
	struct locator locator;
	int references;
	char *bytes;
	size_t file_size;
	struct trailer *shared;
	bool holds_slot;
	struct backing *reached[MAX_MEMBERS]; // members' memory, opened on first use
};

extern struct backing *backings;

int backing_create(struct backing **out, size_t size, int physical);
struct backing *backing_import(int fd);
struct backing *backing_locate(struct locator locator);
struct backing *backing_hold(struct backing *backing);
void backing_drop(struct backing *backing);
int backing_export(int *fd, const struct backing *backing);
void backing_poison(struct backing *backing);
size_t memory_available(int physical);
int descriptors_live(void);

// region.c

enum kind { DEVICE = 1, PINNED = 2, MANAGED = 4, REGISTERED = 8, IMPORTED = 16, MAPPING = 32, RESERVATION = 64 };
enum { ALLOCATION = DEVICE | PINNED | MANAGED, MEMORY = RESERVATION - 1 };

// A region is a range of addresses that devices know.
struct region {
	struct region *next;
	enum kind kind;
	address_t base;
	size_t size;
	char *bytes;
	struct backing *backing;
	struct device *owner;
	unsigned readers, writers; // ordinals
	int opens;                 // IMPORTED
	struct handle *handle;     // MAPPING
	bool on_cpu;               // MAPPING that the CPU has access to
	bool foreign;              // MAPPING of imported memory, where a front keeps track
};

extern struct region *regions;

bool is_device_address(address_t address);
address_t addresses_pick(size_t size, size_t alignment);
struct region *region_add(enum kind kind, address_t base, size_t size, struct backing *backing);
struct region *region_at(address_t address, int kinds);
struct region *region_overlapping(address_t address, size_t size, int kinds);
void region_remove(struct region *region);
int regions_live(int kinds, const struct device *owner);

// access.c

bool is_multicast(const struct region *region);
bool host_accessible(address_t address, size_t size, bool write);
int device_load(struct device *device, void *to, address_t from, size_t size);
int device_store(struct device *device, address_t to, const void *from, size_t size);
int device_copy(struct device *device, address_t to, address_t from, size_t size); // releases the lock
int device_fill(struct device *device, address_t to, int value, size_t size);      // releases the lock

// memory.c

int memory_info(size_t *available, size_t *total);
int memory_allocate(void *out, size_t size, enum kind kind);
int memory_free(address_t address, int kinds);
int memory_range(void *base, size_t *size, address_t address);
int host_register(void *host, size_t size, bool portable, bool mapped, bool read_only);
struct region *registration_over(void *host, size_t size);
int host_unregister(void *host);
int host_device_pointer(void *out, void *host);

// share.c

int dmabuf_export(int *fd, uint64_t *offset, address_t address, size_t size, bool pinned_too);
int ipc_export(void *token, size_t token_size, address_t address);
int ipc_open(void *out, const void *token, size_t token_size);
int ipc_close(address_t address);
bool process_is_running(int pid);

// vmm.c

enum { LOCATION_DEVICE = 1, LOCATION_HOST_NUMA = 3, ACCESS_NONE = 0, ACCESS_READ = 1, ACCESS_READ_WRITE = 3 };

enum { BY_DESCRIPTOR = 1, BY_FABRIC = 8 }; // the bits of sharing

struct access {
	int location_type, ordinal, flags;
};

int handle_new(handle_t *out, struct backing *backing);
int handle_imported(handle_t *out, struct backing *backing);
int handle_backing(struct backing **out, handle_t id);
int handles_live(void);
int vmm_granularity(size_t *granularity, int ordinal);
int vmm_create(handle_t *out, size_t size, int ordinal, unsigned sharing, bool rdma);
int vmm_create_on_host(handle_t *out, size_t size, unsigned sharing);
int vmm_release(handle_t id);
int vmm_retain(handle_t *out, address_t address);
int vmm_export(int *fd, handle_t id);
int vmm_import(handle_t *out, intptr_t fd);
int vmm_reserve(void *out, size_t size, size_t alignment, address_t hint);
int vmm_free(address_t address, size_t size);
int vmm_map(address_t address, size_t size, handle_t id);
int vmm_unmap(address_t address, size_t size);
int vmm_set_access(address_t address, size_t size, const void *access, size_t count);

// fabric.c

enum { FABRIC_TOKEN_SIZE = 64 };

int fabric_check(void);
void sharing_set(struct backing *backing, unsigned sharing);
int fabric_export(void *token, handle_t id);
int fabric_import(handle_t *out, const void *token);

// multicast.c

int multicast_granularity(size_t *granularity, bool recommended);
int multicast_create(handle_t *out, unsigned team_size, size_t size, unsigned sharing);
int multicast_add(handle_t id, int ordinal);
int multicast_await_team(struct backing *object); // releases the lock
int multicast_bind(handle_t id, size_t offset, handle_t memory, size_t memory_offset, size_t size);
int multicast_unbind(handle_t id, int ordinal, size_t offset, size_t size);
void multicast_store(struct backing *object, size_t offset, const void *from, size_t size);
int bindings_live(void);

// stream.c

// A mark is a point in a stream's work.
struct mark {
	int references;
	bool reached;
	double milliseconds;
};

// Work is freed after it has run, or has been skipped because its device has failed.
struct work {
	struct work *next;
	const char *call;
	uint64_t place; // in its stream's queue
	int (*run)(struct device *device, struct work *work);
	void (*finish)(struct work *work); // called even for skipped work, and for a node whose graph is gone
	void (*copy)(struct work *work);   // gives the copy of a graph's node an argument of its own
	address_t to, from;
	uint64_t value;
	size_t size;
	void (*function)(void *);
	void *argument;
};

extern pthread_cond_t progress;

#define DEFAULT_STREAM_HANDLE ((void *)0x5200000000000000) // for a front whose default stream has one besides NULL

int stream_create(void *out, bool blocking);
int stream_lookup(struct stream **out, void *id);
int stream_find(struct stream **out, void *id); // one that takes work
bool stream_is_default(const struct stream *stream);
bool stream_follows(const struct stream *stream, const struct stream *other);
int stream_destroy(void *id);
int stream_synchronize(void *id);
void stream_await_unlocked(void *id); // releases the lock
void stream_submit(struct stream *stream, struct work work);
struct mark *stream_mark(struct stream *stream);
void stream_await(struct stream *stream, struct mark *mark);
void mark_drop(struct mark *mark);
bool any_work(const struct device *device, bool (*matches)(const struct work *)); // on the streams that it has made
int streams_live(const struct device *owner);

// work.c

int copy_check(address_t to, address_t from, size_t size);
int enqueue_copy(void *stream, address_t to, address_t from, size_t size);
int enqueue_eager_copy(void *stream, address_t to, address_t from, size_t size);
int enqueue_batched_copy(void *stream, address_t to, address_t from, size_t size, bool in_order);
int enqueue_plain_copy(void *stream, address_t to, address_t from, size_t size); // releases the lock
int refuse_capture(void *stream, const char *rule);
bool is_pageable(address_t address);
int enqueue_fill(void *stream, address_t to, int value, size_t size);
int enqueue_host_function(void *stream, void (*function)(void *), void *argument);
int enqueue_write_value(void *stream, address_t address, uint64_t value);
int enqueue_wait_value(void *stream, address_t address, uint64_t value, bool flush);
int flushes_queued(void);
bool has_value_waits(const struct device *device);

// event.c

int event_create(void *out, bool timed);
int event_destroy(void *id);
int event_record(void *id, void *stream);
int event_query(void *id);
int event_elapsed(float *milliseconds, void *start, void *end);
int event_await(void *stream, void *id);
int events_live(const struct device *owner);

// capture.c

enum capture_mode { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };
enum { NOT_CAPTURING, CAPTURING, CAPTURE_IS_INVALIDATED };

int capture_mode_exchange(int *mode);
int capture_thread_mode(void);
int capture_check_unsafe(void);
int capture_disturb(void);
int capture_check_usable(const struct stream *stream);
int capture_forbid(const struct stream *stream, const char *rule);
bool is_captured(const struct stream *stream);
void capture_add(const struct stream *stream, struct work work);
struct captured_point *capture_mark(const struct stream *stream); // which the caller frees
int capture_refuse_query(const struct captured_point *point);
int capture_await(struct stream *stream, const struct captured_point *point);
int capture_begin(void *stream, int mode);
int capture_end(void *stream, void **graph);
int capture_describe(void *stream, int *status, uint64_t *id, void **graph);

// graph.c

struct graph *graph_new(void);
void graph_add(struct graph *graph, struct work work);
int graph_destroy(void *graph);
int graph_instantiate(void **out, void *graph);
int executable_destroy(void *executable);
int executable_launch(void *executable, void *stream);
int user_object_create(void **out, void *argument, void (*destroy)(void *));
int user_object_release(void *object);
int user_object_move(void *graph, void *object);
int graphs_live(const struct device *owner);

// module.c

struct shape {
	unsigned grid[3], block[3];
};

int module_load(void **out, const char *text);
int module_unload(void *id);
int module_kernel(void **out, void *id, const char *name);
int kernel_parameter(void *id, size_t index, size_t *offset, size_t *size);
int kernel_launch(void *id, struct shape shape, void *stream, void **arguments, const void *packed, size_t packed_size);
int modules_live(const struct device *owner);

// ccl/

int communicators_live(void);
void joining_report(FILE *out);
int records_live(bool windows);
int mixed_calls(void);

#endif
