// Multicast objects. Team and members lie in the object's file, which every process shares.
#include <errno.h>

#include "sim.h"

// A binding ends only by unbinding, so one that is forgotten counts as a leak.
struct binding {
	struct binding *next;
	struct backing *object, *memory;
	struct member *member;
};

static struct binding *bindings;

static void team_lock(struct trailer *team) {
	if (pthread_mutex_lock(&team->lock) == EOWNERDEAD) pthread_mutex_consistent(&team->lock);
}

static void team_unlock(struct trailer *team) { pthread_mutex_unlock(&team->lock); }

static bool team_complete(const struct trailer *team) {
	return (unsigned)__builtin_popcount(__atomic_load_n(&team->added, __ATOMIC_ACQUIRE)) == team->team_size;
}

static int object_find(struct backing **out, handle_t id) {
	TRY(handle_backing(out, id));
	RULE((*out)->shared->team_size, INVALID_VALUE, "%#llx is not a multicast object", id);
	return OK;
}

int multicast_granularity(size_t *granularity, bool recommended) {
	if (!offered("multicast") || !offered("vmm")) return NOT_SUPPORTED;
	*granularity = recommended ? settings.multicast_granularity : settings.granularity;
	return OK;
}

int multicast_create(handle_t *out, unsigned team_size, size_t size, unsigned sharing) {
	size_t granularity;
	TRY(multicast_granularity(&granularity, false));
	RULE(team_size >= 2 && team_size <= (unsigned)(sharing & BY_FABRIC ? settings.domain_devices : settings.devices), INVALID_VALUE, "a team of %u devices", team_size);
	RULE(size && size % granularity == 0, INVALID_VALUE, "%zu is not a multiple of the granularity", size);
	struct backing *object;
	TRY(backing_create(&object, size, -1));
	sharing_set(object, sharing);
	object->shared->team_size = team_size;
	pthread_mutexattr_t attributes;
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&object->shared->lock, &attributes);
	pthread_mutexattr_destroy(&attributes);
	return handle_new(out, object);
}

static int team_add(struct trailer *team, int physical) {
	RULE(!(team->added & BIT(physical)), INVALID_VALUE, "the device is already in the team");
	RULE(!team_complete(team), INVALID_VALUE, "the team is full");
	__atomic_or_fetch(&team->added, BIT(physical), __ATOMIC_RELEASE);
	return OK;
}

int multicast_add(handle_t id, int ordinal) {
	struct backing *object;
	TRY(object_find(&object, id));
	TRY(device_check(ordinal));
	if (!offered("multicast")) return NOT_SUPPORTED;
	team_lock(object->shared);
	int code = team_add(object->shared, devices[ordinal].physical);
	team_unlock(object->shared);
	return code;
}

int multicast_await_team(struct backing *object) {
	backing_hold(object);
	for (unsigned attempts = 0; !team_complete(object->shared) && !current->sticky;) back_off(&attempts);
	backing_drop(object);
	return current->sticky;
}

// An object keeps its slot from its first bind until this process releases it.
static bool slot_available(const struct backing *object) {
	int used = 0;
	EACH(other, backings) used += other->holds_slot && other != object;
	return used < settings.multicast_slots;
}

static int member_add(struct member **out, struct trailer *team, struct member member) {
	*out = NULL;
	for (struct member *other = team->members; other != team->members + MAX_MEMBERS; other++) {
		if (!other->size && !*out) *out = other;
		RULE(!other->size || other->physical != member.physical ||
				!overlap(member.offset, member.size, other->offset, other->size),
			INVALID_VALUE, "the device already has memory bound there");
	}
	if (!*out) return OUT_OF_MEMORY;
	**out = member;
	if (*out - team->members == team->members_used) team->members_used++;
	return OK;
}

static int bind_checked(struct backing *object, size_t offset, struct backing *memory, size_t memory_offset, size_t size) {
	struct trailer *team = object->shared;
	TRY(multicast_await_team(object));
	RULE(team->added & BIT(current->physical), INVALID_VALUE, "the memory's device is not in the team");
	if (!slot_available(object)) return OUT_OF_MEMORY;
	struct member *member;
	team_lock(team);
	int code = member_add(&member, team, (struct member){memory->locator, current->physical, offset, memory_offset, size});
	team_unlock(team);
	TRY(code);
	object->holds_slot = true;
	struct binding *binding = zeroed(sizeof *binding);
	*binding = (struct binding){.object = backing_hold(object), .memory = backing_hold(memory), .member = member};
	PUSH(bindings, binding);
	return OK;
}

int multicast_bind(handle_t id, size_t offset, handle_t memory_id, size_t memory_offset, size_t size) {
	struct backing *object, *memory;
	TRY(object_find(&object, id));
	TRY(handle_backing(&memory, memory_id));
	RULE(memory->shared->physical == current->physical, INVALID_VALUE, "the memory is not on the current device");
	RULE(size && (offset | memory_offset | size) % settings.granularity == 0, INVALID_VALUE,
		"offsets and size must be multiples of the granularity");
	RULE(fits(offset, size, object->shared->size) && fits(memory_offset, size, memory->shared->size), INVALID_VALUE,
		"the binding does not fit both the object and the memory");
	RULE(memory->shared->shareable || !object->shared->shareable, INVALID_VALUE,
		"a shareable object takes only shareable memory");
	RULE(memory->shared->imex || !object->shared->imex, INVALID_VALUE, "an object with a fabric handle takes only memory that has one");
	// Another thread may release either handle while this one waits for the team.
	int code = bind_checked(backing_hold(object), offset, backing_hold(memory), memory_offset, size);
	backing_drop(object);
	backing_drop(memory);
	return code;
}

int multicast_unbind(handle_t id, int ordinal, size_t offset, size_t size) {
	struct backing *object;
	TRY(object_find(&object, id));
	TRY(device_check(ordinal));
	EACH(binding, bindings) {
		struct member *member = binding->member;
		if (binding->object != object || member->physical != devices[ordinal].physical) continue;
		if (member->offset != offset || member->size != size) continue;
		team_lock(object->shared);
		member->size = 0;
		team_unlock(object->shared);
		struct backing **reached = &object->reached[member - object->shared->members];
		backing_drop(*reached);
		*reached = NULL;
		UNLINK(bindings, binding);
		backing_drop(binding->memory);
		backing_drop(object);
		free(binding);
		return OK;
	}
	return violation(INVALID_VALUE, "device %d has no binding of exactly %zu+%zu", ordinal, offset, size);
}

void multicast_store(struct backing *object, size_t offset, const void *from, size_t size) {
	struct trailer *team = object->shared;
	team_lock(team);
	for (int i = 0; i < team->members_used; i++) {
		const struct member *member = &team->members[i];
		if (!member->size || !overlap(offset, size, member->offset, member->size)) continue;
		struct backing **memory = &object->reached[i];
		if (!*memory || (*memory)->locator.inode != member->memory.inode) {
			backing_drop(*memory);
			*memory = backing_locate(member->memory);
		}
		if (!*memory) continue; // its process has ended
		size_t start = offset > member->offset ? offset : member->offset;
		size_t end = smaller(offset + size, member->offset + member->size);
		memmove((*memory)->bytes + member->memory_offset + (start - member->offset), (const char *)from + (start - offset),
			end - start);
	}
	team_unlock(team);
}

int bindings_live(void) {
	int count = 0;
	EACH(binding, bindings) count++;
	return count;
}
