// One rank of the C test of jobs. Its device is a simulated GPU if HALYARD_BACKEND names one.
#include "../checks.h"

enum { MAX_RANKS = 4, COUNT = 3 };

extern halyard_job job;
extern halyard_group group;
extern halyard_device device;
extern halyard_comm comm;
extern int rank, ranks;

void join(halyard_job_options options);
// describe reads the globals again.
void describe(void);
void leave(void);

// numbers returns a new buffer of first, first + 1 and so on. Those that leave finds are closed.
halyard_span numbers(int count, int32_t first);
halyard_span elements(halyard_span span, int first, int count);
int32_t element(halyard_span span, int index);
// sum is an all-reduce of one number.
int32_t sum(halyard_comm among, int32_t value);
// settle is a barrier on a communicator of its own, so that the failure that follows finds no rank in an earlier call.
void settle(void);
// await_failure is how a stalled rank learns that the others have given up on it.
halyard_status await_failure(halyard_comm of);

// The call must fail, and name the rank.
#define BLAMES(culprit, status, call) \
	do { \
		IS(status, call); \
		IS(culprit, halyard_last_error_rank()); \
	} while (0)

// The cases.
void collectives(void), windows(void), subgroups(void), posted(void), forgotten_messages(void), accelerator(void);
void timeout(void), mismatch(void), kill_shrink_grow(void), newcomer(void), interrupts(void), set_up_interrupts(void), forks(void);
void devices(void), symmetric(void), symmetric_failure(void), bad_handles(void), bad_arguments(void), graphs(void);
