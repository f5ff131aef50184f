// Modules, and launching their kernels.
#include "ptx.h"

struct module {
	struct module *next;
	struct device *device;
	struct kernel *kernels;
	int references; // one for being loaded, and one for each queued launch
};

struct launch {
	struct module *module;
	const struct kernel *kernel;
	struct shape shape;
	char arguments[MAX_PARAMETERS * sizeof(uint64_t)];
};

static struct module *modules;

int module_load(void **out, const char *text) {
	RULE(text, INVALID_VALUE, "there is no image");
	struct kernel *kernels;
	TRY(ptx_parse(&kernels, text));
	struct module *module = *out = zeroed(sizeof *module);
	*module = (struct module){.device = current, .kernels = kernels, .references = 1};
	PUSH(modules, module);
	return OK;
}

static int module_check(const void *id) {
	EACH(module, modules)
		if (module == id && module->device == current) return OK;
	return violation(INVALID_HANDLE, "%p is not a module loaded on this device", id);
}

static void module_drop(struct module *module) {
	if (--module->references) return;
	ptx_free(module->kernels);
	free(module);
}

int module_unload(void *id) {
	TRY(module_check(id));
	struct module *module = id;
	if (module->references > 1 && !current->sticky) violation(OK, "a kernel of the module has not finished");
	UNLINK(modules, module);
	module_drop(module);
	return OK;
}

int module_kernel(void **out, void *id, const char *name) {
	TRY(module_check(id));
	EACH(kernel, ((struct module *)id)->kernels) {
		if (strcmp(kernel->name, name)) continue;
		*out = kernel;
		return OK;
	}
	return NOT_FOUND;
}

static int module_of(struct module **out, const void *id) {
	*out = NULL;
	EACH(module, modules)
		EACH(kernel, module->kernels)
			if (kernel == id && module->device == current) *out = module;
	RULE(*out, INVALID_HANDLE, "%p is not a kernel loaded on this device", id);
	return OK;
}

int kernel_parameter(void *id, size_t index, size_t *offset, size_t *size) {
	struct module *module;
	TRY(module_of(&module, id));
	const struct kernel *kernel = id;
	if (index >= kernel->parameter_count) return INVALID_VALUE; // the usual way to count them
	if (offset) *offset = kernel->parameters[index].offset;
	if (size) *size = kernel->parameters[index].size;
	return OK;
}

static int run_launch(struct device *device, struct work *work) {
	struct launch *launch = work->argument;
	return ptx_run(device, launch->kernel, launch->shape, launch->arguments);
}

static void finish_launch(struct work *work) {
	struct launch *launch = work->argument;
	module_drop(launch->module);
	free(launch);
}

static void copy_launch(struct work *work) {
	struct launch *launch = work->argument = memcpy(zeroed(sizeof *launch), work->argument, sizeof *launch);
	launch->module->references++;
}

static int shape_check(struct shape shape) {
	static const struct shape limit = {{INT32_MAX, 65535, 65535}, {1024, 1024, 64}};
	for (int axis = 0; axis < 3; axis++)
		RULE(shape.grid[axis] - 1 < limit.grid[axis] && shape.block[axis] - 1 < limit.block[axis], INVALID_VALUE,
			"a dimension is 0 or too large");
	RULE(shape.block[0] * shape.block[1] * shape.block[2] <= 1024, INVALID_VALUE, "a block has over 1024 threads");
	return OK;
}

int kernel_launch(void *id, struct shape shape, void *stream_id, void **arguments, const void *packed, size_t packed_size) {
	struct launch launch = {.kernel = id, .shape = shape};
	struct stream *stream;
	TRY(module_of(&launch.module, id));
	TRY(stream_find(&stream, stream_id));
	TRY(shape_check(shape));
	struct kernel *kernel = id;
	if (!kernel->launched) { // its code is loaded lazily
		kernel->launched = true;
		return device_drain(current) ?: kernel_launch(id, shape, stream_id, arguments, packed, packed_size);
	}
	RULE(!arguments || !packed, INVALID_VALUE, "the arguments are given twice");
	RULE(!packed || packed_size == kernel->parameter_bytes, INVALID_VALUE, "%zu bytes of arguments, not %zu", packed_size,
		kernel->parameter_bytes);
	if (packed) memcpy(launch.arguments, packed, packed_size);
	for (size_t i = 0; !packed && i < kernel->parameter_count; i++) {
		RULE(arguments && arguments[i], INVALID_VALUE, "argument %zu is missing", i);
		memcpy(launch.arguments + kernel->parameters[i].offset, arguments[i], kernel->parameters[i].size);
	}
	struct work work = {.run = run_launch, .finish = finish_launch, .copy = copy_launch, .argument = &launch};
	copy_launch(&work);
	stream_submit(stream, work);
	return OK;
}

int modules_live(const struct device *owner) {
	int count = 0;
	EACH(module, modules) count += !owner || module->device == owner;
	return count;
}
