// Most of libfabric is inline functions over tables of pointers, which cgo cannot call.

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <stdint.h>

// The exported functions that are used, as dlsym found them.
struct hy_library {
	uintptr_t version, getinfo, dupinfo, freeinfo, fabric, strerror;
};

struct hy_endpoint {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	int wait_fd; // -1 if the provider has none
	// An operation is named by its index here, where the provider may keep state for it.
	struct fi_context2 *contexts;
	size_t operations;
};

struct hy_memory {
	uintptr_t address;
	size_t length;
	uint64_t access, requested_key;
	int bind;      // FI_MR_ENDPOINT
	int dmabuf_fd; // -1 for host memory
	uint64_t dmabuf_offset;
	enum fi_hmem_iface kind; // FI_HMEM_SYSTEM unless libfabric knows the vendor
	int device;              // its index among that vendor's
};

struct hy_registration {
	struct fid_mr *mr;
	uintptr_t descriptor;
	uint64_t key;
};

struct hy_completion {
	uint32_t operation;
	int error, provider_error;
	size_t length;
};

enum hy_verb { HY_SEND, HY_RECEIVE, HY_WRITE, HY_READ };
enum { HY_POLL_MOST = 64 };

uint32_t hy_version(const struct hy_library *);
const char *hy_strerror(const struct hy_library *, int code);
int hy_getinfo(const struct hy_library *, uint32_t api, uint64_t caps, struct fi_info **list);
void hy_freeinfo(const struct hy_library *, struct fi_info *list);
const struct fi_pci_attr *hy_pci(const struct fi_info *);

// A failed hy_open names the call that failed, and must be followed by hy_close.
int hy_open(const struct hy_library *, struct fi_info *, size_t operations, struct hy_endpoint *, const char **call);
int hy_stop(struct hy_endpoint *);
int hy_close(struct hy_endpoint *);
int hy_name(struct hy_endpoint *, void *name, size_t *length);
int hy_insert(struct hy_endpoint *, const void *name, fi_addr_t *);
int hy_remove(struct hy_endpoint *, fi_addr_t);

int hy_register(struct hy_endpoint *, const struct hy_memory *, struct hy_registration *);
int hy_deregister(struct fid_mr *);

ssize_t hy_post(struct hy_endpoint *, enum hy_verb, uint32_t operation, uintptr_t local, size_t length, uintptr_t descriptor, fi_addr_t peer,
                uint64_t remote, uint64_t key);
ssize_t hy_poll(struct hy_endpoint *, struct hy_completion completions[HY_POLL_MOST]);
int hy_trywait(struct hy_endpoint *);
