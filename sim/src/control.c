// The calls by which tests watch and steer the simulator.
#include "sim.h"

static void live_report(FILE *out) {
	fprintf(out, "context %d\n", contexts_live());
	fprintf(out, "allocation %d\n", regions_live(ALLOCATION, NULL));
	fprintf(out, "handle %d\n", handles_live());
	fprintf(out, "reservation %d\n", regions_live(RESERVATION, NULL));
	fprintf(out, "mapping %d\n", regions_live(MAPPING, NULL));
	fprintf(out, "binding %d\n", bindings_live());
	fprintf(out, "descriptor %d\n", descriptors_live());
	fprintf(out, "registration %d\n", regions_live(REGISTERED, NULL));
	fprintf(out, "stream %d\n", streams_live(NULL));
	fprintf(out, "event %d\n", events_live(NULL));
	fprintf(out, "module %d\n", modules_live(NULL));
	fprintf(out, "graph %d\n", graphs_live(NULL));
	fprintf(out, "ipc %d\n", regions_live(IMPORTED, NULL));
	fprintf(out, "communicator %d\n", communicators_live());
	fprintf(out, "window %d\n", records_live(true));
	fprintf(out, "ccl_registration %d\n", records_live(false));
}

EXPORTED const char *halyard_sim_name(void) { return vendor.name; }

// halyard_sim_report returns lines of text, which the caller frees.
EXPORTED char *halyard_sim_report(const char *topic) {
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	if (!out) abort();
	lock();
	if (!strcmp(topic, "live")) live_report(out);
	if (!strcmp(topic, "joining")) joining_report(out);
	if (!strcmp(topic, "flushes")) fprintf(out, "%d", flushes_queued());
	if (!strcmp(topic, "capture_mode")) fprintf(out, "%d", capture_thread_mode());
	if (!strcmp(topic, "mixed")) fprintf(out, "%d", mixed_calls());
	if (!strcmp(topic, "holders")) holders_report(out);
	if (!strcmp(topic, "calls")) calls_report(out);
	if (!strcmp(topic, "fired")) fired_report(out);
	if (!strcmp(topic, "violations")) violations_report(out);
	unlock();
	fclose(out);
	return text;
}

// halyard_sim_plan takes a list like HALYARD_SIM_FAIL and starts recording calls.
EXPORTED void halyard_sim_plan(const char *faults) {
	lock();
	faults_plan(faults, true);
	unlock();
}

EXPORTED uintptr_t halyard_sim_current_context(void) { return (uintptr_t)current; }

EXPORTED void halyard_sim_set_current(int ordinal) {
	current = ordinal >= 0 && ordinal < MAX_DEVICES ? &devices[ordinal] : NULL;
}

// halyard_sim_device_of names the device that holds the memory, else the one that made the range.
EXPORTED int halyard_sim_device_of(uintptr_t address) {
	lock();
	struct region *region = region_at(address, MEMORY);
	int ordinal = region ? region->owner->ordinal : -1;
	for (int i = 0; region && region->backing && i < device_count; i++)
		if (devices[i].physical == region->backing->shared->physical) ordinal = i;
	unlock();
	return ordinal;
}

enum graph_call { BEGIN_CAPTURE, END_CAPTURE, LAUNCH_GRAPH, DESTROY_GRAPH };

static int call_graph(enum graph_call call, void *stream, uintptr_t *argument) {
	void *graph;
	switch (call) {
	case BEGIN_CAPTURE: return capture_begin(stream, *argument);
	case END_CAPTURE: return capture_end(stream, &graph) ?: graph_instantiate((void **)argument, graph) ?: graph_destroy(graph);
	case LAUNCH_GRAPH: return executable_launch((void *)*argument, stream);
	default: return executable_destroy((void *)*argument);
	}
}

// halyard_sim_graph makes an application's own calls, alike for all vendors. The argument is a mode or an executable graph.
EXPORTED int halyard_sim_graph(enum graph_call call, int ordinal, uintptr_t stream, uintptr_t *argument) {
	struct device *before = current;
	lock();
	current_call = "the application";
	current = &devices[ordinal];
	int code = call_graph(call, (void *)stream, argument);
	current = before;
	unlock();
	return code;
}
