// Fabric handles: memory shared by bytes alone, within one IMEX channel and NVLink domain.
#include "sim.h"

struct fabric_token {
	struct locator locator;
	char unused[FABRIC_TOKEN_SIZE - sizeof(struct locator)];
};

static int domain_here(void) { return current->physical / settings.domain_devices; }

int fabric_check(void) { return !offered("fabric") ? NOT_SUPPORTED : settings.imex ? OK : NOT_PERMITTED; }

// sharing_set fixes how a new backing can be exported.
void sharing_set(struct backing *backing, unsigned sharing) {
	backing->shared->virtual = true;
	backing->shared->shareable = sharing & BY_DESCRIPTOR;
	backing->shared->imex = sharing & BY_FABRIC ? settings.imex : 0;
	backing->shared->domain = domain_here();
}

int fabric_export(void *out, handle_t id) {
	struct backing *backing;
	TRY(handle_backing(&backing, id));
	if (!backing->shared->imex) return INVALID_VALUE; // the usual way to ask whether memory has such a handle
	memcpy(out, &(struct fabric_token){.locator = backing->locator}, FABRIC_TOKEN_SIZE);
	return OK;
}

// A token holds no reference: it is good only while its exporter has the memory.
int fabric_import(handle_t *out, const void *bytes) {
	struct fabric_token token;
	RULE(bytes, INVALID_VALUE, "there is no handle");
	memcpy(&token, bytes, sizeof token);
	struct backing *backing = backing_locate(token.locator);
	if (!backing) return INVALID_VALUE;
	int code = backing->shared->imex != settings.imex ? NOT_PERMITTED : backing->shared->domain != domain_here() ? NOT_SUPPORTED : OK;
	if (code) return backing_drop(backing), code;
	return handle_imported(out, backing);
}
