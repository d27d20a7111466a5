#include <mpi.h>
#include <stdint.h>

// Results beside MPI's own, which are not negative.
enum { IDEM_TIMED_OUT = -1, IDEM_BROKEN = -2 };

typedef struct {
	MPI_Comm comm;
	int rank, size;
	int64_t broadcast_spin, gather_spin, limit; // nanoseconds
} idem_link;

int idem_init(int *threads_are_safe);
int idem_open(idem_link *link);
void idem_break(void);
int idem_broadcast(idem_link *link, void *data, int size);
int idem_gather(idem_link *link, void *parts, int *sizes, int *offsets, int to_all);
