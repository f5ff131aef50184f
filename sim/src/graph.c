// Graphs. A replay runs the nodes one after another, in the order in which they were captured.
#include <unistd.h>

#include "sim.h"

// An owner's destructor runs when the graph, its executables and their replays are all gone.
struct user_object {
	struct user_object *next;
	void (*destroy)(void *);
	void *argument;
};

struct graph {
	struct graph *next;
	struct device *device;
	int references;
	bool destroyed; // its own handle
	struct work *nodes;
	size_t count;
	struct user_object *objects;
};

struct executable {
	struct executable *next;
	struct graph *graph;
};

static struct graph *graphs;
static struct executable *executables;
static struct user_object *loose_objects; // that no graph has yet

struct graph *graph_new(void) {
	struct graph *graph = zeroed(sizeof *graph);
	*graph = (struct graph){.device = current, .references = 1};
	PUSH(graphs, graph);
	return graph;
}

void graph_add(struct graph *graph, struct work work) {
	graph->nodes = resized(graph->nodes, (graph->count + 1) * sizeof work);
	graph->nodes[graph->count++] = work;
}

// No call waits for a destructor, so each comes a little late.
static void *run_destructor(void *argument) {
	struct user_object *object = argument;
	usleep(1000);
	in_host_function = true;
	object->destroy(object->argument);
	free(object);
	return NULL;
}

static void destroy_object(struct user_object *object) {
	if (!thread_start(run_destructor, object)) abort();
}

static void graph_drop(struct graph *graph) {
	if (--graph->references) return;
	for (size_t i = 0; i < graph->count; i++)
		if (graph->nodes[i].finish) graph->nodes[i].finish(&graph->nodes[i]);
	for (struct user_object *object; (object = graph->objects); destroy_object(object)) graph->objects = object->next;
	UNLINK(graphs, graph);
	free(graph->nodes);
	free(graph);
}

static int graph_check(const void *id) {
	EACH(graph, graphs)
		if (graph == id && !graph->destroyed) return OK;
	return violation(INVALID_VALUE, "%p is not a live graph", id);
}

int graph_destroy(void *id) {
	TRY(graph_check(id));
	((struct graph *)id)->destroyed = true;
	graph_drop(id);
	return OK;
}

int graph_instantiate(void **out, void *id) {
	TRY(graph_check(id));
	struct executable *executable = *out = zeroed(sizeof *executable);
	executable->graph = id;
	executable->graph->references++;
	PUSH(executables, executable);
	return OK;
}

static int executable_check(const void *id) {
	EACH(executable, executables)
		if (executable == id) return OK;
	return violation(INVALID_VALUE, "%p is not a live executable graph", id);
}

int executable_destroy(void *id) {
	TRY(executable_check(id));
	struct executable *executable = id;
	UNLINK(executables, executable);
	graph_drop(executable->graph);
	free(executable);
	return OK;
}

static void finish_replay(struct work *work) { graph_drop(work->argument); }

int executable_launch(void *id, void *stream_id) {
	struct stream *stream;
	TRY(executable_check(id));
	TRY(stream_find(&stream, stream_id));
	TRY(capture_forbid(stream, "a graph's launch cannot be captured"));
	struct graph *graph = ((struct executable *)id)->graph;
	RULE(graph->device == current, INVALID_VALUE, "the graph belongs to device %d", graph->device->ordinal);
	for (size_t i = 0; i < graph->count; i++) {
		struct work work = graph->nodes[i];
		if (work.copy) work.copy(&work);
		stream_submit(stream, work);
	}
	graph->references++;
	stream_submit(stream, (struct work){.finish = finish_replay, .argument = graph});
	return OK;
}

int user_object_create(void **out, void *argument, void (*destroy)(void *)) {
	RULE(out && destroy, INVALID_VALUE, "the output or the destructor is NULL");
	struct user_object *object = *out = zeroed(sizeof *object);
	*object = (struct user_object){.destroy = destroy, .argument = argument};
	PUSH(loose_objects, object);
	return OK;
}

static int user_object_take(struct user_object *wanted) {
	EACH(object, loose_objects) {
		if (object != wanted) continue;
		UNLINK(loose_objects, wanted);
		return OK;
	}
	return violation(INVALID_VALUE, "the caller has no reference to the user object %p", (void *)wanted);
}

int user_object_release(void *id) {
	TRY(user_object_take(id));
	destroy_object(id);
	return OK;
}

int user_object_move(void *graph, void *id) {
	struct user_object *object = id;
	TRY(graph_check(graph) ?: user_object_take(object));
	PUSH(((struct graph *)graph)->objects, object);
	return OK;
}

int graphs_live(const struct device *owner) {
	int count = 0;
	EACH(graph, graphs) count += !owner || graph->device == owner;
	EACH(object, loose_objects) count += !owner;
	return count;
}
