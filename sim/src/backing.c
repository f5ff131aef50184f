// The files behind all memory. They have no name on any disk, so a kill leaves nothing.
#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sim.h"

enum { POISON = 0xA5, POISONED_EDGE = 64 << 10, NAME_SIZE = 64 };

struct backing *backings;

static size_t trailer_size(void) { return round_up(sizeof(struct trailer), getpagesize()); }

static void file_name(char *name) { snprintf(name, NAME_SIZE, "halyard-sim-%s", vendor.name); }

static bool is_ours(int pid, int fd) {
	char path[NAME_SIZE], name[NAME_SIZE], target[2 * NAME_SIZE] = "";
	file_name(name);
	snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
	return readlink(path, target, sizeof target - 1) > 0 && strstr(target, "/memfd:") == target && strstr(target, name);
}

// adopt takes over fd, and returns the one backing that this process has for its file.
static struct backing *adopt(int fd) {
	struct stat file;
	if (fd < 0) return NULL;
	if (fstat(fd, &file)) {
		close(fd);
		return NULL;
	}
	EACH(known, backings) {
		if (known->locator.inode != file.st_ino) continue;
		close(fd);
		return backing_hold(known);
	}
	char *bytes = mmap(NULL, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
	if (bytes == MAP_FAILED) {
		close(fd);
		return NULL;
	}
	struct backing *backing = zeroed(sizeof *backing);
	backing->locator = (struct locator){getpid(), fd, file.st_ino};
	backing->bytes = bytes;
	backing->file_size = file.st_size;
	backing->shared = (struct trailer *)(bytes + file.st_size - trailer_size());
	PUSH(backings, backing);
	return backing_hold(backing);
}

size_t memory_available(int physical) {
	size_t available = DEVICE_MEMORY;
	EACH(backing, backings)
		if (backing->shared->physical == physical) available -= smaller(backing->shared->size, available);
	return available;
}

int backing_create(struct backing **out, size_t size, int physical) {
	if (size > (physical < 0 ? DEVICE_MEMORY : memory_available(physical))) return OUT_OF_MEMORY;
	char name[NAME_SIZE];
	file_name(name);
	int fd = memfd_create(name, MFD_CLOEXEC);
	if (fd < 0) return OUT_OF_MEMORY;
	if (ftruncate(fd, round_up(size, settings.page_size) + trailer_size())) {
		close(fd);
		return OUT_OF_MEMORY;
	}
	if (!(*out = adopt(fd))) return OUT_OF_MEMORY;
	(*out)->shared->size = size;
	(*out)->shared->physical = physical;
	return OK;
}

// backing_poison spares the middle, which then costs no memory until it is used.
void backing_poison(struct backing *backing) {
	size_t size = backing->shared->size, edge = smaller(size, POISONED_EDGE);
	memset(backing->bytes, POISON, edge);
	memset(backing->bytes + size - edge, POISON, edge);
}

struct backing *backing_import(int fd) {
	return is_ours(getpid(), fd) ? adopt(fcntl(fd, F_DUPFD_CLOEXEC, 0)) : NULL;
}

struct backing *backing_locate(struct locator locator) {
	char path[NAME_SIZE];
	snprintf(path, sizeof path, "/proc/%d/fd/%d", locator.pid, locator.fd);
	struct stat file;
	if (!is_ours(locator.pid, locator.fd) || stat(path, &file) || file.st_ino != locator.inode) return NULL;
	struct backing *backing = adopt(open(path, O_RDWR | O_CLOEXEC));
	if (!backing || backing->locator.inode == locator.inode) return backing;
	backing_drop(backing); // its owner reused the descriptor meanwhile
	return NULL;
}

struct backing *backing_hold(struct backing *backing) {
	backing->references++;
	return backing;
}

void backing_drop(struct backing *backing) {
	if (!backing || --backing->references) return;
	UNLINK(backings, backing);
	for (int i = 0; i < MAX_MEMBERS; i++) backing_drop(backing->reached[i]);
	munmap(backing->bytes, backing->file_size);
	close(backing->locator.fd);
	free(backing);
}

// backing_export leaves close-on-exec unset, since no driver promises it.
int backing_export(int *fd, const struct backing *backing) {
	int copy = dup(backing->locator.fd);
	if (copy < 0) return OPERATING_SYSTEM;
	*fd = copy;
	return OK;
}

// descriptors_live asks the kernel, and so also counts copies and those received from peers.
int descriptors_live(void) {
	DIR *directory = opendir("/proc/self/fd");
	if (!directory) abort();
	int count = 0;
	for (struct dirent *entry; (entry = readdir(directory));)
		count += entry->d_name[0] != '.' && is_ours(getpid(), atoi(entry->d_name));
	closedir(directory);
	EACH(backing, backings) count--;
	return count;
}
