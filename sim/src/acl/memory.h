// Allocations and registrations. No call here waits for the device.

// Pinned memory has the least alignment that is promised.
enum { PINNED_SKEW = 64 };
enum { REGISTER_MAPPED = 2, REGISTER_PINNED = 0x10000000 };

static bool is_exported(const struct backing *memory);

static int allocate_pinned(address_t *out, size_t size) {
	RULE(size, INVALID_VALUE, "the size is 0");
	TRY(memory_allocate(out, size + PINNED_SKEW, PINNED));
	*out += PINNED_SKEW;
	return OK;
}

static int free_pinned(address_t address) {
	struct region *region = region_at(address, PINNED);
	RULE(region && !registration_over(region->bytes, region->size), INVALID_VALUE, "%#llx is not pinned memory, or is still registered", address);
	return memory_free(address - PINNED_SKEW, PINNED);
}

static int free_device(address_t address) {
	struct region *region = region_at(address, DEVICE);
	RULE(region && !is_exported(region->backing), INVALID_VALUE, "%#llx is not device memory, or its IPC key is still open", address);
	return memory_free(address, DEVICE);
}

// A registration is mapped for the current device alone.
static int register_host(char *host, size_t size, uint32_t flags) {
	RULE((address_t)host % PAGE == 0, INVALID_VALUE, "%p is not aligned to %d bytes", host, PAGE);
	RULE((flags & REGISTER_MAPPED) && !(flags & ~(REGISTER_MAPPED | REGISTER_PINNED)), INVALID_VALUE, "the flags %#x are not simulated", flags);
	struct region *pinned = region_at((address_t)host, PINNED);
	if (!pinned) return GIVEN(flags & REGISTER_PINNED, host_register(host, size, false, true, false));
	if (!offered("host_register")) return NOT_SUPPORTED;
	RULE(!(flags & REGISTER_PINNED), INVALID_VALUE, "the memory is pinned already");
	RULE(size && fits(host - pinned->bytes, size, pinned->size), INVALID_VALUE, "the range reaches past its allocation");
	RULE(!registration_over(host, size), ALREADY_REGISTERED, "%p+%zu overlaps a registration", host, size);
	address_t base = addresses_pick(size, PAGE);
	if (!base) return OUT_OF_MEMORY;
	struct region *region = region_add(REGISTERED, base, size, NULL);
	region->bytes = host;
	region->readers = region->writers = BIT(current->ordinal);
	return OK;
}

static int find_registration(struct region **out, char *host) {
	*out = registration_over(host, 1);
	RULE(*out && (*out)->bytes == host, NOT_REGISTERED, "%p is not the start of a registration", host);
	RULE((*out)->owner == current, INVALID_CONTEXT, "the memory is mapped for device %d", (*out)->owner->ordinal);
	return OK;
}

static int mapped_address(address_t *out, char *host) {
	struct region *region;
	return find_registration(&region, host) ?: ANSWER(out, region->base);
}

static int unregister_host(char *host) {
	struct region *region;
	TRY(find_registration(&region, host));
	if (!region_at((address_t)host, PINNED)) return host_unregister(host);
	region_remove(region);
	return OK;
}

API(rtGetMemInfo, CONTEXT, (int kind, size_t *available, size_t *total), GIVEN(kind == 1, memory_info(available, total)))
API(rtMalloc, CONTEXT, (void **out, size_t size, int policy), GIVEN(policy >= 0 && policy <= 5, memory_allocate(out, size, DEVICE)))
API(rtFree, CONTEXT, (address_t address), free_device(address))
API(rtMallocHost, CONTEXT, (address_t *out, size_t size), allocate_pinned(out, size))
API(rtFreeHost, CONTEXT, (address_t host), free_pinned(host))
API(rtHostRegisterV2, CONTEXT, (char *host, size_t size, uint32_t flags), register_host(host, size, flags))
API(rtHostGetDevicePointer, CONTEXT, (char *host, address_t *out, uint32_t flags), GIVEN(flags == 0, mapped_address(out, host)))
API(rtHostUnregister, CONTEXT, (char *host), unregister_host(host))
API(rtMemGetAddressRange, CONTEXT, (address_t address, address_t *base, size_t *size), memory_range(base, size, address))
