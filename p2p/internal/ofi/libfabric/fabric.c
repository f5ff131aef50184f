//go:build cgo && ofi

#include "fabric.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

// Headers before 1.20 lack DMA-bufs. With this flag, mr_iov points at one of these instead.
#ifndef FI_MR_DMABUF
#define FI_MR_DMABUF (1ULL << 40)
struct fi_mr_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};
#endif

// A library that is newer than the headers may use fields beyond those that they declare.
#define ROOMY(type) union { type known; char room[256]; }

#define EXPORTED(library, name) ((__typeof__(fi_##name) *)(library)->name)

uint32_t hy_version(const struct hy_library *l) { return EXPORTED(l, version)(); }

const char *hy_strerror(const struct hy_library *l, int code) { return EXPORTED(l, strerror)(code); }

void hy_freeinfo(const struct hy_library *l, struct fi_info *list) { EXPORTED(l, freeinfo)(list); }

// No order is asked for: a message says where in its lane it belongs, and whatever
// must follow a write waits for its completion.
int hy_getinfo(const struct hy_library *l, uint32_t api, uint64_t caps, struct fi_info **list) {
	struct fi_info *hints = EXPORTED(l, dupinfo)(NULL);
	if (!hints) return -FI_ENOMEM;
	hints->caps = caps | FI_MSG | FI_RMA;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_HMEM;
	int status = EXPORTED(l, getinfo)(api, NULL, NULL, 0, hints, list);
	hy_freeinfo(l, hints);
	return status;
}

const struct fi_pci_attr *hy_pci(const struct fi_info *info) {
	const struct fi_bus_attr *bus = info->nic ? info->nic->bus_attr : NULL;
	return bus && bus->bus_type == FI_BUS_PCI ? &bus->attr.pci : NULL;
}

static int open_queue(struct hy_endpoint *e) {
	struct fi_cq_attr attr = {.size = e->operations, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
	if (!fi_cq_open(e->domain, &attr, &e->cq, NULL)) {
		if (fi_control(&e->cq->fid, FI_GETWAIT, &e->wait_fd)) e->wait_fd = -1;
		return 0;
	}
	attr.wait_obj = FI_WAIT_NONE;
	return fi_cq_open(e->domain, &attr, &e->cq, NULL);
}

// STEP makes one object, of which a failed call may leave a stale pointer.
#define STEP(name, object, expression) \
	do { \
		int status = (expression); \
		if (status) return *call = name, object = NULL, status; \
	} while (0)

int hy_open(const struct hy_library *l, struct fi_info *info, size_t operations, struct hy_endpoint *e, const char **call) {
	*e = (struct hy_endpoint){.wait_fd = -1, .operations = operations, .contexts = calloc(operations, sizeof *e->contexts)};
	struct fi_av_attr av = {.type = FI_AV_UNSPEC};
	STEP("calloc", e->contexts, e->contexts ? 0 : -FI_ENOMEM);
	STEP("fi_fabric", e->fabric, EXPORTED(l, fabric)(info->fabric_attr, &e->fabric, NULL));
	STEP("fi_domain", e->domain, fi_domain(e->fabric, info, &e->domain, NULL));
	STEP("fi_av_open", e->av, fi_av_open(e->domain, &av, &e->av, NULL));
	STEP("fi_cq_open", e->cq, open_queue(e));
	STEP("fi_endpoint", e->ep, fi_endpoint(e->domain, info, &e->ep, NULL));
	*call = "fi_ep_bind";
	int status = fi_ep_bind(e->ep, &e->av->fid, 0);
	if (status || (status = fi_ep_bind(e->ep, &e->cq->fid, FI_TRANSMIT | FI_RECV))) return status;
	*call = "fi_enable";
	return fi_enable(e->ep);
}

#define CLOSE(object) \
	do { \
		int status = object ? fi_close(&object->fid) : 0; \
		if (status) return status; \
		object = NULL; \
	} while (0)

int hy_stop(struct hy_endpoint *e) {
	CLOSE(e->ep);
	return 0;
}

int hy_close(struct hy_endpoint *e) {
	CLOSE(e->ep);
	CLOSE(e->cq);
	CLOSE(e->av);
	CLOSE(e->domain);
	CLOSE(e->fabric);
	free(e->contexts);
	e->contexts = NULL;
	return 0;
}

int hy_name(struct hy_endpoint *e, void *name, size_t *length) { return fi_getname(&e->ep->fid, name, length); }

int hy_insert(struct hy_endpoint *e, const void *name, fi_addr_t *address) {
	int inserted = fi_av_insert(e->av, name, 1, address, 0, NULL);
	return inserted == 1 ? 0 : inserted < 0 ? inserted : -FI_EADDRNOTAVAIL;
}

int hy_remove(struct hy_endpoint *e, fi_addr_t address) { return fi_av_remove(e->av, &address, 1, 0); }

int hy_register(struct hy_endpoint *e, const struct hy_memory *m, struct hy_registration *r) {
	struct iovec iov = {(void *)m->address, m->length};
	struct fi_mr_dmabuf dmabuf = {m->dmabuf_fd, m->dmabuf_offset, m->length, (void *)(m->address - m->dmabuf_offset)};
	ROOMY(struct fi_mr_attr) attr;
	memset(&attr, 0, sizeof attr);
	attr.known.mr_iov = m->dmabuf_fd < 0 ? &iov : (const void *)&dmabuf;
	attr.known.iov_count = 1;
	attr.known.access = m->access;
	attr.known.requested_key = m->requested_key;
	attr.known.iface = m->kind;
	// device.rocr, which older headers lack, is the same int of the union.
	if (m->kind != FI_HMEM_SYSTEM) attr.known.device.cuda = m->device;
	int status = fi_mr_regattr(e->domain, &attr.known, m->dmabuf_fd < 0 ? 0 : FI_MR_DMABUF, &r->mr);
	if (status) return status;
	if (m->bind && ((status = fi_mr_bind(r->mr, &e->ep->fid, 0)) || (status = fi_mr_enable(r->mr)))) {
		hy_deregister(r->mr);
		return status;
	}
	r->descriptor = (uintptr_t)fi_mr_desc(r->mr);
	r->key = fi_mr_key(r->mr);
	return 0;
}

int hy_deregister(struct fid_mr *mr) { return fi_close(&mr->fid); }

ssize_t hy_post(struct hy_endpoint *e, enum hy_verb verb, uint32_t operation, uintptr_t local, size_t length, uintptr_t descriptor, fi_addr_t peer,
                uint64_t remote, uint64_t key) {
	struct iovec iov = {(void *)local, length};
	void *desc = (void *)descriptor, *context = &e->contexts[operation];
	struct fi_rma_iov target = {remote, length, key};
	struct fi_msg message = {&iov, &desc, 1, peer, context, 0};
	struct fi_msg_rma access = {&iov, &desc, 1, peer, &target, 1, context, 0};
	switch (verb) {
	case HY_SEND: // the engine answers each request itself
		return fi_sendmsg(e->ep, &message, FI_COMPLETION | FI_INJECT_COMPLETE);
	case HY_RECEIVE:
		return fi_recv(e->ep, iov.iov_base, length, desc, FI_ADDR_UNSPEC, context);
	case HY_WRITE:
		return fi_writemsg(e->ep, &access, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	default:
		return fi_readmsg(e->ep, &access, FI_COMPLETION);
	}
}

// A provider also reports the failures of its own buffers, under no context of ours.
static int name_operation(const struct hy_endpoint *e, const void *context, struct hy_completion *completion) {
	size_t index = ((uintptr_t)context - (uintptr_t)e->contexts) / sizeof *e->contexts;
	completion->operation = index;
	return index < e->operations;
}

ssize_t hy_poll(struct hy_endpoint *e, struct hy_completion completions[HY_POLL_MOST]) {
	struct fi_cq_msg_entry entries[HY_POLL_MOST];
	ssize_t count = fi_cq_read(e->cq, entries, HY_POLL_MOST), ours = 0;
	for (ssize_t i = 0; i < count; i++) {
		completions[ours] = (struct hy_completion){.length = entries[i].len};
		ours += name_operation(e, entries[i].op_context, &completions[ours]);
	}
	if (count == -FI_EAVAIL) {
		ROOMY(struct fi_cq_err_entry) failure;
		memset(&failure, 0, sizeof failure);
		if ((count = fi_cq_readerr(e->cq, &failure.known, 0)) == 1) {
			completions[0] = (struct hy_completion){.error = abs(failure.known.err) ?: FI_EOTHER, .provider_error = failure.known.prov_errno};
			ours = name_operation(e, failure.known.op_context, &completions[0]);
		}
	}
	return count >= 0 || count == -FI_EAGAIN || count == -FI_EINTR ? ours : count;
}

int hy_trywait(struct hy_endpoint *e) {
	struct fid *queue = &e->cq->fid;
	return fi_trywait(e->fabric, &queue, 1);
}
