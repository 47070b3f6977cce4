/* Each rank locks its predecessor's memory, and then waits for its successor's. Three ranks. */
#include "windows.h"

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    open_window(ALLOCATE, WORLD, 1);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, previous, 0, win);
    MPI_Barrier(WORLD);
    MPI_Win_lock(rank ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, next, 0, win);
    return end();
}
