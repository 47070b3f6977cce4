/* Rank 1 makes a fence while the others free the window. None may give up its memory, which rank 1
 * could go on to access. The argument is the number of fences that all make before. */
#include "windows.h"

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 2);
    open_window(CREATE, WORLD, 1);
    for (int fence = 0; fence < atoi(argv[1]) + (rank == 1); fence++)
        MPI_Win_fence(0, win);
    if (rank != 1) {
        MPI_Win_free(&win);
        puts("freed");
        fflush(stdout);
    }
    return end();
}
