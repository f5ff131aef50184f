// One end of the C test's transfers, and the orders that the owner's end takes.
#include "checks.h"

enum { PAGES = 2000, PAGE_SIZE = 512 };

// The orders. Each is answered with a number, TAKE then with a sender and a notification, and ADDRESS with that.
enum { FILL, COUNT_WRONG, TAKE, DEREGISTER, DESTROY, READ_BACK, IS_MAPPED, ADDRESS };

typedef struct {
	halyard_engine engine;
	pool pool;
	halyard_region region;
	// These are the initiator's.
	process owner;
	halyard_peer peer;
	halyard_key key;
} side;

side open_side(const char *name, halyard_engine_options options);
// open_pair starts an owner too, and meets it.
side open_pair(halyard_engine_options options);
void meet_owner(side *s);
void close_pair(side *s);

halyard_region register_memory(halyard_engine engine, uint64_t address, uint64_t length, const char *name);
// have_owner_read makes the owner read the initiator's pool.
void have_owner_read(side *s);
halyard_peer add_engine(halyard_engine to, halyard_engine added);
halyard_request prepare(const side *s, uint32_t operation, uint64_t first_page, uint64_t pages);
halyard_status post(halyard_request request, const char *notification);
// run posts, and waits for the outcome.
halyard_status run(halyard_request request, const char *notification);
void expect_notification(side *s, const void *data, uint64_t length);
void expect_no_notification(side *s);

void owner(void);

// The cases.
void moves(void), notifications(void), threads(void), beyond_32_bits(void);
void release_in_flight(void), remove_in_flight(void), deregister_in_flight(void), destroy_in_flight(void), restart(void);
void unnamed_backend(void);
void suspended_holder(void), many_engines(void), bad_handles(void), bad_arguments(void), bad_device_memory(void), out_of_descriptors(void), forks(void);
void late_variables(void), first_structs(void), bad_engine_calls(void);
void dials(void), peer_events(void), grants(void), messages(void), stream_order(void), shareable_region(void), engine_interrupts(void);
