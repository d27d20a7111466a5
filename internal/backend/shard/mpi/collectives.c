//go:build mpi

// Open MPI's blocking collectives spin for as long as they wait, and cannot be given up. These start the
// nonblocking ones and wait in their own way.

#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#include "collectives.h"

// Nanoseconds.
enum {
	TIGHT_SPIN = 100 * 1000, // after this, another thread may have the core between looks
	LONGEST_SLEEP = 10 * 1000 * 1000,
	LONGEST_STEP = 1000 * 1000 * 1000, // a longer one means that this process was stopped, and does not count
};

// Once a request has been given up, MPI still has its buffer, so it must never make progress again.
static atomic_bool broken;

void idem_break(void) { broken = 1; }

static int64_t now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return (int64_t)t.tv_sec * 1000000000 + t.tv_nsec;
}

static int await(MPI_Request *request, int64_t spin, int64_t limit) {
	for (int64_t waited = 0, last = now(); !broken;) {
		int done, result = MPI_Test(request, &done, MPI_STATUS_IGNORE);
		if (done || result != MPI_SUCCESS) return result;
		int64_t time = now();
		waited += time - last < LONGEST_STEP ? time - last : 0;
		last = time;
		if (limit > 0 && waited > limit) {
			idem_break();
			return IDEM_TIMED_OUT;
		}
		if (waited >= spin) {
			nanosleep(&(struct timespec){.tv_nsec = waited / 16 < LONGEST_SLEEP ? waited / 16 + 1 : LONGEST_SLEEP}, NULL);
		} else if (waited > TIGHT_SPIN) {
			sched_yield();
		}
	}
	return IDEM_BROKEN;
}

int idem_init(int *threads_are_safe) {
	int level, result = MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
	*threads_are_safe = result == MPI_SUCCESS && level == MPI_THREAD_MULTIPLE;
	return result != MPI_SUCCESS ? result : MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
}

int idem_open(idem_link *link) {
	MPI_Comm_rank(MPI_COMM_WORLD, &link->rank);
	MPI_Comm_size(MPI_COMM_WORLD, &link->size);
	return MPI_Comm_dup(MPI_COMM_WORLD, &link->comm);
}

int idem_broadcast(idem_link *link, void *data, int size) {
	if (broken) return IDEM_BROKEN;
	MPI_Request request;
	int result = MPI_Ibcast(data, size, MPI_BYTE, 0, link->comm, &request);
	return result != MPI_SUCCESS ? result : await(&request, link->broadcast_spin, link->rank == 0 ? link->limit : 0);
}

int idem_gather(idem_link *link, void *parts, int *sizes, int *offsets, int to_all) {
	if (broken) return IDEM_BROKEN;
	MPI_Request request;
	int result, rank = link->rank;
	if (to_all) {
		result = MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, parts, sizes, offsets, MPI_BYTE, link->comm, &request);
	} else {
		void *own = rank == 0 ? MPI_IN_PLACE : (char *)parts + offsets[rank];
		result = MPI_Igatherv(own, sizes[rank], MPI_BYTE, parts, sizes, offsets, MPI_BYTE, 0, link->comm, &request);
	}
	return result != MPI_SUCCESS ? result : await(&request, link->gather_spin, link->limit);
}
