// Starting the library, describing devices, and their default contexts.

static bool initialized;
static bool activated[MAX_DEVICES];

static int initialize(void) {
	if (initialized) return 100002;
	initialized = true;
	driver_init(0); // the lack of a device shows when they are counted
	return OK;
}

static int count_devices(uint32_t *count) {
	RULE(initialized, NOT_INITIALIZED, "aclInit must come first");
	for (int i = 1; i < device_count; i++)
		if (devices[i].physical < devices[i - 1].physical) return NO_DEVICE;
	*count = device_count;
	return device_count ? OK : NO_DEVICE;
}

static int set_device(int ordinal) {
	TRY(device_check(ordinal));
	activated[ordinal] = true;
	return context_set(&devices[ordinal]);
}

static int set_context(struct device *context) {
	RULE(context, INVALID_VALUE, "a thread's context cannot be taken away");
	TRY(context_set(context));
	RULE(activated[context->ordinal], INVALID_CONTEXT, "aclrtSetDevice has not made the context");
	return OK;
}

static int can_access_peer(int *can, int device, int peer) {
	RULE(device != peer, INVALID_VALUE, "a device is not its own peer");
	return device_can_access_peer(can, device, peer);
}

static int enable_peer(int peer) {
	int code = device_check(peer) ?: context_enable_peer(&devices[peer]);
	return code == PEER_ACCESS_ALREADY_ENABLED ? OK : code;
}

static const char *rtGetSocName_call(void) { return vendor.device_name; }
EXPORT(acl, rtGetSocName, symbol_present("aclrtGetSocName", 0))

API(Init, NOTHING, (const char *config), GIVEN(config == NULL, initialize()))
API(rtGetVersion, NOTHING, (int *major, int *minor, int *patch), (*major = 1, *minor = 17, *patch = 0, OK))
API(sysGetVersionStr, NOTHING, (const char *package, char *text), GIVEN(!strcmp(package, "hccl"), (strcpy(text, "9.2.0"), OK)))
API(rtGetDeviceCount, NOTHING, (uint32_t *count), count_devices(count))
API(rtDeviceGetUuid, DRIVER, (int device, void *uuid), device_uuid(uuid, device))
API(rtDeviceGetPCIBusId, DRIVER, (int device, char *id, int length), device_bus_id(id, length, device))
API(rtGetDeviceInfo, DRIVER, (uint32_t device, int attribute, size_t *value), GIVEN(attribute == 301, device_total_memory(value, device)))
API(rtSetDevice, DRIVER, (int device), set_device(device))
API(rtGetCurrentContext, UNCOUNTED, (void **out), current ? ANSWER(out, current) : INVALID_CONTEXT)
API(rtSetCurrentContext, DRIVER | UNCOUNTED, (void *context), set_context(context))
API(mdlRICaptureThreadExchangeMode, DRIVER | UNCOUNTED, (int *mode), capture_mode_exchange(mode))
API(rtDeviceCanAccessPeer, DRIVER, (int *can, int device, int peer), can_access_peer(can, device, peer))
API(rtDeviceEnablePeerAccess, CONTEXT, (int peer, uint32_t flags), GIVEN(flags == 0, enable_peer(peer)))
