// A stand-in for libfabric on a real NIC, over the real library's tcp provider on loopback.
//
// It is as awkward as the manual allows: small limits, try-again, completions out of
// order, and every registration mode. It aborts when a rule is broken. It takes a DMA-buf
// by mapping the descriptor, so a wrong offset or length shows in the data too.
//
// What RMA puts into a DMA-buf is held back until a flush: a read of that registration that is
// posted after the RMA has completed, and has completed itself. It cannot hold back a write
// from another process.
//
//   STANDIN_PROVIDER  verbs or cxi, which differ in their modes
//   STANDIN_LOG       a file for the NICs that are opened and the DMA-bufs that are passed
//   STANDIN_READS     a file for the length of each read
//   STANDIN_WRITES    a file for the length of each write, and whether each end is a DMA-buf
//   STANDIN_FAIL      a call that fails for as long as it is named
//   STANDIN_MINOR     the version, after "1." (default 20)
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { NICS = 8, LONGEST = 12000, TRANSMITS = 48, RECEIVES = 16, INLINE = 256, SERIAL_BITS = 16, MAX_POSTED = 1024 };

// From fi_mr(3), and on purpose not from the code under test.
static const uint64_t DMABUF_FLAG = (uint64_t)1 << 40;
struct dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};

#define RULE(holds) ((holds) ? (void)0 : (fprintf(stderr, "the libfabric stand-in: line %d: %s\n", __LINE__, #holds), abort()))
#define REAL(name) ((__typeof__(name) *)dlsym(real_library(), #name))
#define MAY_FAIL(call, code) if (is("STANDIN_FAIL", call)) return -(code)
#define RECORD(...) RECORD_IN("STANDIN_LOG", __VA_ARGS__)
#define RECORD_IN(variable, ...) \
	for (FILE *log = fopen(getenv(variable) ?: "", "ae"); log; fclose(log), log = NULL) fprintf(log, __VA_ARGS__)

// PATCH gives an object a table of ours, which starts as a copy of the provider's.
#define PATCH(slot, name, ...) \
	do { \
		static __typeof__(name) table; \
		pthread_mutex_lock(&lock); \
		if (!name.size) table = name = *(slot), __VA_ARGS__; \
		(slot) = &table; \
		pthread_mutex_unlock(&lock); \
	} while (0)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct fi_info *loopback;
static uint32_t asked_api;
static struct fi_ops_fabric fabric_ops;
static struct fi_ops_domain domain_ops;
static struct fi_ops_mr mr_ops;
static struct fi_ops_av av_ops;
static struct fi_ops_cq cq_ops;
static struct fi_ops_msg msg_ops;
static struct fi_ops_rma rma_ops;
static struct fi_ops ep_fid_ops;

// Bytes on their way into a DMA-buf.
struct held {
	char *to;
	size_t length;
	unsigned long completed; // the count of completions then, or 0
	struct held *next;
	char bytes[];
};

// A region's record is never freed, so that its stale key is known for one.
static struct region {
	struct fid_mr mr;
	struct fid_mr *real;
	char *address, *bytes; // as the caller knows it, and as we do
	size_t length, mapped;
	uint64_t access;
	struct fid *endpoint;
	bool enabled, closed, disguised;
	struct held *held;
	struct region *next;
} *regions;

static struct posted {
	void *context;
	struct fid_ep *endpoint;
	struct region *local, *remote;
	struct held *held;
	bool flushes;
	unsigned long began; // the count of completions then
} posted[MAX_POSTED];

static unsigned long completions;

static void *real_library(void) {
	static void *library;
	if (!library) library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_DEEPBIND);
	RULE(library);
	return library;
}

static bool is(const char *variable, const char *value) { return !strcmp(getenv(variable) ?: "", value); }

static bool verbs(void) { return !is("STANDIN_PROVIDER", "cxi"); }

static int region_close(struct fid *fid) {
	struct region *r = (struct region *)fid;
	pthread_mutex_lock(&lock);
	RULE(!r->closed);
	for (int i = 0; i < MAX_POSTED; i++) RULE(!posted[i].context || (posted[i].local != r && posted[i].remote != r));
	r->closed = true;
	for (struct held *h; (h = r->held); free(h)) r->held = h->next;
	pthread_mutex_unlock(&lock);
	int status = fi_close(&r->real->fid);
	if (r->mapped) munmap(r->bytes + r->length - r->mapped, r->mapped);
	return status;
}

static int region_bind(struct fid *fid, struct fid *to, uint64_t flags) {
	RULE(!verbs() && to->fclass == FI_CLASS_EP && !flags);
	((struct region *)fid)->endpoint = to;
	return 0;
}

static int region_control(struct fid *fid, int command, void *argument) {
	struct region *r = (struct region *)fid;
	RULE(command == FI_ENABLE && r->endpoint && !argument);
	MAY_FAIL("fi_mr_enable", FI_ENOMEM);
	r->enabled = true;
	return 0;
}

static void map_dmabuf(struct region *r, const struct fi_mr_attr *attr) {
	const struct dmabuf *d = (const void *)attr->mr_iov;
	RULE(asked_api >= FI_VERSION(1, 20) && (uintptr_t)d->base_addr % getpagesize() == 0);
	RULE(attr->iface == FI_HMEM_CUDA || attr->iface == FI_HMEM_ROCR || (attr->iface == FI_HMEM_SYSTEM && verbs()));
	r->address = (char *)d->base_addr + d->offset, r->length = d->len, r->mapped = d->offset + d->len;
	char *whole = mmap(NULL, r->mapped, PROT_READ | PROT_WRITE, MAP_SHARED, d->fd, 0);
	RULE(whole != MAP_FAILED);
	r->bytes = whole + d->offset, r->disguised = attr->iface == FI_HMEM_SYSTEM;
	RECORD("dmabuf address %p offset %lu length %zu interface %d device %lu first byte %d\n", r->address, d->offset, d->len, attr->iface,
	       attr->device.reserved, *r->bytes);
}

static int regattr(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr) {
	static struct fi_ops ops = {.size = sizeof ops, .close = region_close, .bind = region_bind, .control = region_control};
	static unsigned serial;
	RULE(attr->iov_count == 1 && !attr->offset && !(flags & ~DMABUF_FLAG));
	for (size_t i = sizeof *attr; i < sizeof *attr + 4 * sizeof(void *); i++) RULE(!((const char *)attr)[i]); // newer fields
	MAY_FAIL(flags ? "dmabuf" : "fi_mr_regattr", flags ? FI_EOPNOTSUPP : FI_ENOMEM);
	if (attr->iface != FI_HMEM_SYSTEM) MAY_FAIL("hmem", FI_ENOSYS); // a library that was built without the vendor
	struct region *r = calloc(1, sizeof *r);
	if (flags) map_dmabuf(r, attr);
	else r->address = r->bytes = attr->mr_iov->iov_base, r->length = attr->mr_iov->iov_len;
	// The key carries the address, which a peer needs to make an offset of a virtual one.
	uint64_t key = (uint64_t)r->address << SERIAL_BITS | (__atomic_add_fetch(&serial, 1, __ATOMIC_RELAXED) + getpid() * 997) % (1 << SERIAL_BITS);
	struct fi_mr_attr plain = {.mr_iov = &(struct iovec){r->bytes, r->length}, .iov_count = 1, .access = attr->access, .requested_key = key};
	RULE(!mr_ops.regattr(domain, &plain, 0, &r->real));
	r->mr = (struct fid_mr){{FI_CLASS_MR, NULL, &ops}, r, key}, r->access = attr->access, r->enabled = verbs();
	pthread_mutex_lock(&lock);
	r->next = regions, regions = r;
	pthread_mutex_unlock(&lock);
	*mr = &r->mr;
	return 0;
}

static bool covers(const struct region *r, const char *at, size_t length, uint64_t access) {
	return r && r->enabled && !r->closed && r->access & access && at >= r->address && at + length <= r->address + r->length;
}

static bool busy(void) {
	static unsigned calls;
	return __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED) % 7 == 0;
}

static void track(struct posted operation) {
	int spare = -1, transmits = 0;
	pthread_mutex_lock(&lock);
	for (int i = 0; i < MAX_POSTED; i++) {
		RULE(posted[i].context != operation.context);
		if (!posted[i].context) spare = i;
		else transmits += posted[i].endpoint == operation.endpoint;
	}
	RULE(spare >= 0 && transmits < TRANSMITS + RECEIVES);
	operation.began = completions, posted[spare] = operation;
	pthread_mutex_unlock(&lock);
	memset(operation.context, 0xA5, sizeof(struct fi_context2));
}

// The bytes are followed by as much room again, for a read that stands in for their write.
static struct held *hold(struct region *into, char *to, size_t length) {
	struct held *h = calloc(1, sizeof *h + 2 * length);
	pthread_mutex_lock(&lock);
	h->to = to, h->length = length, h->next = into->held, into->held = h;
	pthread_mutex_unlock(&lock);
	return h;
}

static void flush(struct region *r, unsigned long began) {
	for (struct held **at = &r->held, *h; (h = *at);) {
		if (!h->completed || h->completed > began) {
			at = &h->next;
			continue;
		}
		memcpy(h->to, h->bytes, h->length);
		*at = h->next;
		free(h);
	}
}

static void untrack(void *context, struct fid_ep *endpoint, bool succeeded) {
	pthread_mutex_lock(&lock);
	for (struct posted *p = posted; p < posted + MAX_POSTED; p++) {
		if (p->context != context && p->endpoint != endpoint) continue;
		if (succeeded && p->flushes) flush(p->remote, p->began);
		if (succeeded && p->held) p->held->completed = ++completions;
		*p = (struct posted){0};
	}
	pthread_mutex_unlock(&lock);
}

static ssize_t outcome(ssize_t status, void *context) {
	if (status) untrack(context, NULL, false);
	return status;
}

static ssize_t post_receive(struct fid_ep *ep, void *at, size_t length, void *desc, fi_addr_t from, void *context) {
	RULE(!verbs() || covers(desc, at, length, FI_RECV));
	MAY_FAIL("fi_recv", FI_EIO);
	if (busy()) return -FI_EAGAIN;
	track((struct posted){.context = context, .endpoint = ep, .local = desc});
	return outcome(msg_ops.recv(ep, at, length, NULL, from, context), context);
}

static ssize_t post_send(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags) {
	RULE(msg->iov_count == 1 && msg->msg_iov->iov_len <= LONGEST);
	RULE(!verbs() || covers(*msg->desc, msg->msg_iov->iov_base, msg->msg_iov->iov_len, FI_SEND));
	MAY_FAIL("fi_sendmsg", FI_EIO);
	if (busy()) return -FI_EAGAIN;
	struct fi_msg plain = *msg;
	plain.desc = NULL;
	track((struct posted){.context = msg->context, .endpoint = ep, .local = *msg->desc});
	return outcome(msg_ops.sendmsg(ep, &plain, flags), msg->context);
}

static ssize_t post_access(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags, bool write) {
	struct region *local = *msg->desc, *remote;
	struct iovec iov = *msg->msg_iov;
	struct fi_rma_iov target = *msg->rma_iov;
	RULE(msg->iov_count == 1 && msg->rma_iov_count == 1 && iov.iov_len == target.len && iov.iov_len <= LONGEST);
	RULE(covers(local, iov.iov_base, iov.iov_len, write ? FI_WRITE : FI_READ));
	RULE(!local->disguised || iov.iov_len > INLINE);
	RULE(!write || flags & FI_DELIVERY_COMPLETE);
	iov.iov_base = local->bytes + ((char *)iov.iov_base - local->address);
	if (verbs()) target.addr -= target.key >> SERIAL_BITS;
	pthread_mutex_lock(&lock);
	for (remote = regions; remote && remote->mr.key != target.key;) remote = remote->next; // another process's is not found
	RULE(!remote || covers(remote, remote->address + target.addr, target.len, write ? FI_REMOTE_WRITE : FI_REMOTE_READ));
	pthread_mutex_unlock(&lock);
	MAY_FAIL(write ? "fi_writemsg" : "fi_readmsg", FI_EIO);
	if (busy()) return -FI_EAGAIN;
	struct fi_msg_rma plain = {&iov, NULL, 1, msg->addr, &target, 1, msg->context, 0};
	struct posted operation = {.context = msg->context, .endpoint = ep, .local = local, .remote = remote, .flushes = remote && !write};
	bool reads = !write;
	if (write && remote && remote->mapped) {
		operation.held = hold(remote, remote->bytes + target.addr, target.len);
		iov.iov_base = (char *)memcpy(operation.held->bytes, iov.iov_base, iov.iov_len) + iov.iov_len;
		write = false, flags &= ~FI_DELIVERY_COMPLETE;
	} else if (!write && local->mapped) {
		operation.held = hold(local, iov.iov_base, iov.iov_len);
		iov.iov_base = operation.held->bytes;
	}
	track(operation);
	ssize_t status = (write ? rma_ops.writemsg : rma_ops.readmsg)(ep, &plain, flags);
	if (reads && !status) RECORD_IN("STANDIN_READS", "%zu\n", iov.iov_len);
	if (!reads && !status) RECORD_IN("STANDIN_WRITES", "%zu %s %s\n", iov.iov_len, local->mapped ? "device" : "host", remote && remote->mapped ? "device" : "host");
	return outcome(status, msg->context);
}

static ssize_t post_write(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags) { return post_access(ep, msg, flags, true); }

static ssize_t post_read(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags) { return post_access(ep, msg, flags, false); }

static ssize_t queue_read(struct fid_cq *cq, void *room, size_t most) {
	MAY_FAIL("fi_cq_read", FI_EIO);
	struct fi_cq_msg_entry *entries = room, in_order[most];
	ssize_t count = cq_ops.read(cq, in_order, most);
	for (ssize_t i = 0; i < count; i++) untrack((entries[count - 1 - i] = in_order[i]).op_context, NULL, true);
	return count;
}

static ssize_t queue_read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags) {
	ssize_t count = cq_ops.readerr(cq, entry, flags);
	if (count == 1) untrack(entry->op_context, NULL, false);
	return count;
}

static int queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context) {
	RULE(attr->format == FI_CQ_FORMAT_MSG);
	MAY_FAIL("fi_cq_open", FI_EIO);
	if (attr->wait_obj == FI_WAIT_FD) MAY_FAIL("FI_WAIT_FD", FI_ENOSYS);
	RULE(!domain_ops.cq_open(domain, attr, cq, context));
	PATCH((*cq)->ops, cq_ops, table.read = queue_read, table.readerr = queue_read_error);
	return 0;
}

static int table_insert(struct fid_av *av, const void *names, size_t count, fi_addr_t *addresses, uint64_t flags, void *context) {
	MAY_FAIL("fi_av_insert", FI_EIO);
	return av_ops.insert(av, names, count, addresses, flags, context);
}

static int table_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av, void *context) {
	MAY_FAIL("fi_av_open", FI_EIO);
	RULE(!domain_ops.av_open(domain, attr, av, context));
	PATCH((*av)->ops, av_ops, table.insert = table_insert);
	return 0;
}

static int endpoint_close(struct fid *fid) {
	pthread_mutex_lock(&lock);
	for (struct region *r = regions; r; r = r->next) RULE(r->closed || r->endpoint != fid);
	pthread_mutex_unlock(&lock);
	untrack(NULL, (struct fid_ep *)fid, false);
	return ep_fid_ops.close(fid);
}

static int endpoint_control(struct fid *fid, int command, void *argument) {
	MAY_FAIL("fi_enable", FI_EIO);
	return ep_fid_ops.control(fid, command, argument);
}

static int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context) {
	MAY_FAIL("fi_endpoint", FI_EIO);
	RULE(!domain_ops.endpoint(domain, loopback, ep, context));
	RECORD("endpoint on %s\n", info->domain_attr->name);
	PATCH((*ep)->fid.ops, ep_fid_ops, table.close = endpoint_close, table.control = endpoint_control);
	PATCH((*ep)->msg, msg_ops, table.recv = post_receive, table.sendmsg = post_send);
	PATCH((*ep)->rma, rma_ops, table.writemsg = post_write, table.readmsg = post_read);
	return 0;
}

static int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
	RULE(info);
	MAY_FAIL("fi_domain", FI_EIO);
	RULE(!fabric_ops.domain(fabric, loopback, domain, context));
	PATCH((*domain)->ops, domain_ops, table.av_open = table_open, table.cq_open = queue_open, table.endpoint = endpoint_open);
	PATCH((*domain)->mr, mr_ops, table.regattr = regattr);
	return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
	RULE(attr);
	MAY_FAIL("fi_fabric", FI_EIO);
	RULE(!REAL(fi_fabric)(loopback->fabric_attr, fabric, context));
	PATCH((*fabric)->ops, fabric_ops, table.domain = domain_open);
	return 0;
}

static void find_loopback(void) {
	struct fi_info *hints = REAL(fi_dupinfo)(NULL);
	hints->caps = FI_MSG | FI_RMA, hints->ep_attr->type = FI_EP_RDM, hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->fabric_attr->prov_name = strdup("tcp");
	RULE(!REAL(fi_getinfo)(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &loopback));
	REAL(fi_freeinfo)(hints);
}

static void replace(char **text, const char *with) {
	free(*text);
	*text = strdup(with);
}

int fi_getinfo(uint32_t api, const char *node, const char *service, uint64_t flags, const struct fi_info *hints, struct fi_info **list) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int modes = FI_MR_PROV_KEY | FI_MR_ALLOCATED | FI_MR_HMEM | (verbs() ? FI_MR_LOCAL | FI_MR_VIRT_ADDR : FI_MR_ENDPOINT);
	RULE(api <= fi_version() && !node && !service && !flags);
	RULE((hints->domain_attr->mr_mode & modes) == modes && hints->mode & FI_CONTEXT2);
	MAY_FAIL("fi_getinfo", FI_EIO);
	pthread_once(&once, find_loopback);
	asked_api = api;
	for (int nic = 0; nic < NICS; nic++, list = &(*list)->next) {
		struct fi_info *info = *list = REAL(fi_dupinfo)(loopback);
		replace(&info->fabric_attr->prov_name, verbs() ? "verbs" : "cxi");
		replace(&info->domain_attr->name, (char[]){'m', 'l', 'x', '5', '_', '0' + nic, 0});
		info->caps |= hints->caps, info->mode = FI_CONTEXT2, info->domain_attr->mr_mode = modes;
		info->ep_attr->max_msg_size = LONGEST, info->tx_attr->size = TRANSMITS, info->rx_attr->size = RECEIVES;
	}
	return 0;
}

uint32_t fi_version(void) { return FI_VERSION(1, atoi(getenv("STANDIN_MINOR") ?: "20")); }

struct fi_info *fi_dupinfo(const struct fi_info *info) { return REAL(fi_dupinfo)(info); }

void fi_freeinfo(struct fi_info *info) { REAL(fi_freeinfo)(info); }

const char *fi_strerror(int code) { return REAL(fi_strerror)(code); }
