// The calls that both libraries have. The including file says since when.

NAME(int, GetVersion, 0, (int *version), version ? (*version = library.version, OK) : INVALID_ARGUMENT)
NAME(const char *, GetErrorString, 0, (int code), result_text(code))
NAME(const char *, GetLastError, 21304, (__attribute__((unused)) void *comm), last_error())

CALL(GetUniqueId, 0, (struct unique_id *id), .action = UNIQUE_ID, .out = id)
CALL(CommInitRank, 0, (void **out, int ranks, struct unique_id id, int rank),
	.action = INIT, .out = out, .ranks = ranks, .id = &id, .rank = rank)
CALL(CommInitRankConfig, 21403, (void **out, int ranks, struct unique_id id, int rank, const struct config *config),
	.action = INIT, .out = out, .ranks = ranks, .id = &id, .rank = rank, .config = config)
CALL(CommFinalize, 21403, (void *comm), .action = FINALIZE, .comm = comm)
CALL(CommDestroy, 0, (void *comm), .action = DESTROY, .comm = comm)
CALL(CommAbort, 2402, (void *comm), .action = ABORT, .comm = comm)
CALL(CommGetAsyncError, 2402, (void *comm, int *out), .action = POLL, .comm = comm, .out = out)
QUERY(CommCount, COUNT_OF)
QUERY(CommUserRank, RANK_OF)

CALL(GroupStart, 0, (void), .action = GROUP_START)
CALL(GroupEnd, 0, (void), .action = GROUP_END)
CALL(AllReduce, 0, (BUFFERS, int op, PLACE), COLLECTIVE(ALL_REDUCE), .op = op)
CALL(ReduceScatter, 0, (BUFFERS, int op, PLACE), COLLECTIVE(REDUCE_SCATTER), .op = op)
CALL(Reduce, 0, (BUFFERS, int op, int root, PLACE), COLLECTIVE(REDUCE), .op = op, .peer = root)
ROOTED(Broadcast, 0, BROADCAST)
UNROOTED(AllGather, 0, ALL_GATHER)
CALL(Send, 2703, (const void *send, size_t count, int type, int peer, PLACE), .action = SEND, .send = send, .peer = peer, DATA)
CALL(Recv, 2703, (void *receive, size_t count, int type, int peer, PLACE),
	.action = RECEIVE, .receive = receive, .peer = peer, DATA)

CALL(MemAlloc, MEMORY_SINCE, (void **out, size_t size), .action = MEM_ALLOC, .out = out, .size = size)
CALL(MemFree, MEMORY_SINCE, (void *memory), .action = MEM_FREE, .memory = memory)
CALL(CommRegister, MEMORY_SINCE, (void *comm, void *memory, size_t size, void **out),
	.action = REGISTER, .comm = comm, .memory = memory, .size = size, .out = out)
CALL(CommDeregister, MEMORY_SINCE, (void *comm, void *handle), .action = DEREGISTER, .comm = comm, .handle = handle)
CALL(CommWindowRegister, WINDOWS_SINCE, (void *comm, void *memory, size_t size, void **out, int flags),
	.action = WINDOW_REGISTER, .comm = comm, .memory = memory, .size = size, .out = out, .flags = flags)
CALL(CommWindowDeregister, WINDOWS_SINCE, (void *comm, void *handle), .action = WINDOW_DEREGISTER, .comm = comm, .handle = handle)
