// Shows what tells the smaller vendors' libraries apart, and that each works beside its namesakes.
#define _GNU_SOURCE
#include "check.h"

static void *built(const char *file) {
	char path[4096];
	snprintf(path, sizeof path, "%s/%s", getenv("HALYARD_SIM_DIR"), file);
	return loaded(path);
}

static int communicators(void *driver) {
	char *live = ((char *(*)(const char *))dlsym(driver, "halyard_sim_report"))("live");
	return atoi(strstr(live, "communicator") + strlen("communicator"));
}

static void *lone_rank(void *library, const char *make_id, const char *init) {
	struct unique_id_bytes id;
	void *comm = NULL;
	OK(BY_NAME(library, make_id, &id));
	OK(BY_NAME(library, init, &comm, 1, id, 0));
	return comm;
}

static void namesakes(void) {
	const char *folders[] = {"corex", "ppu", "."};
	char file[64], uuids[3][16];
	for (int i = 0; i < 3; i++) {
		void *context;
		int value;
		sprintf(file, "%s/libcuda.so.1", folders[i]);
		void *driver = built(file);
		OK(BY_NAME(driver, "cuInit", 0) ?: BY_NAME(driver, "cuDevicePrimaryCtxRetain", &context, 0) ?: BY_NAME(driver, "cuCtxSetCurrent", context));
		OK(BY_NAME(driver, i ? "cuDeviceGetUuid_v2" : "cuDeviceGetUuid", uuids[i], 0));
		for (int j = 0; j < i; j++) IS(1, memcmp(uuids[i], uuids[j], 16) != 0);
		IS(i < 2, BY_NAME(driver, "cuDeviceGetAttribute", &value, 99, 0));
		IS(i < 2, !dlsym(driver, "cuMemCreate") && !dlsym(driver, "cuGraphLaunch") && !dlsym(driver, "cuLaunchKernel"));
		sprintf(file, "%s/libnccl.so.2", folders[i]);
		lone_rank(built(file), "ncclGetUniqueId", "ncclCommInitRank");
		IS(1, communicators(driver));
	}
}

static int is_really(void *library, const char *symbol, const char *file) {
	Dl_info info;
	return dladdr(dlsym(library, symbol), &info) && strstr(realpath(info.dli_fname, NULL), file);
}

static void signs(void) {
	int version;
	void *corex = built("corex/libcuda.so.1"), *dcu = built("dcu/libamdhip64.so");
	OK(BY_NAME(corex, "cuDriverGetVersion", &version));
	IS(10020, version);
	IS(1, !dlsym(corex, "cuIpcOpenMemHandle_v2") && dlsym(corex, "cuIpcOpenMemHandle") && dlsym(corex, "cuMemAlloc_v2"));
	IS(1, built("corex/libixthunk.so") && dlsym(built("corex/libnccl.so.2"), "ixcclAllReduce"));
	IS(0, dlopen("libhggc.so", RTLD_NOW | RTLD_NOLOAD));
	IS(1, built("ppu/libnccl.so.2") && dlopen("libhggc.so", RTLD_NOW | RTLD_NOLOAD));
	IS(1, is_really(built("kunlun/libcuda.so.1"), "cuInit", "/libxpucuda.so.1"));
	IS(1, is_really(dcu, "hipLaunchHostFunc", "/libgalaxyhip.so.5") && dlsym(built("dcu/librccl.so.1"), "duNcclAllreduce"));
}

static void musa(void) {
	void *driver = built("libmusa.so.1"), *library = built("musa/libmccl.so"), *context;
	int value;
	use(0); // MetaX's libraries, of which one has the same name, are at work too
	OK(BY_NAME(driver, "muInit", 0) ?: BY_NAME(driver, "muDevicePrimaryCtxRetain", &context, 7) ?: BY_NAME(driver, "muCtxSetCurrent", context));
	IS(1, !dlsym(library, "mcclCommMcDevice") && !dlsym(library, "mcclCommInitRankConfig") && !dlsym(library, "mcclMemAlloc"));
	void *comm = lone_rank(library, "mcclGetUniqueId", "mcclCommInitRank");
	OK(BY_NAME(library, "mcclCommMuDevice", comm, &value));
	IS(7, value);
	IS(0, live("communicator"));
	OK(BY_NAME(library, "mcclCommDestroy", comm) ?: BY_NAME(driver, "muDevicePrimaryCtxRelease", 7));
}

static void outsider(void) {
	void *driver = loaded("libacme.so.1"), *library = loaded("libaccl.so.2"), *stream;
	uint16_t *data;
	int value;
	OK(BY_NAME(driver, "acmeInit", 0) ?: BY_NAME(driver, "acmeSetDevice", 0));
	IS(55, BY_NAME(driver, "acmeSetDevice", 99));
	IS(0, dlsym(driver, "acmeMulticastCreate"));
	OK(BY_NAME(driver, "acmeDeviceGetAttribute", &value, 7, 0) ?: BY_NAME(driver, "acmeDeviceGetAttribute", &value, 99, 0));
	IS(1, BY_NAME(driver, "acmeDeviceGetAttribute", &value, 102, 0));
	IS(1, BY_NAME(driver, "acmeStreamCreateWithFlags", &stream, 1));
	OK(BY_NAME(driver, "acmeStreamCreateWithFlags", &stream, 4) ?: BY_NAME(driver, "acmeHostAlloc", &data, (size_t)32, 0));
	void *comm = lone_rank(library, "acclGetUniqueId", "acclCommInitRank");
	data[0] = data[1] = 0x4000, data[8] = data[9] = 0;
	IS(4, BY_NAME(library, "acclAllReduce", data, data + 8, (size_t)1, 9, 0, comm, stream));
	OK(BY_NAME(library, "acclAllReduce", data, data + 8, (size_t)1, 8, 0, comm, stream) ?: BY_NAME(driver, "acmeStreamSynchronize", stream));
	IS(1, data[8] == 0x4000 && data[9] == 0);
}

int main(int argc, char **argv) {
	alarm(60);
	CASE(namesakes) CASE(signs) CASE(musa) CASE(outsider)
	return 2;
}
