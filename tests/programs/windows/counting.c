/* All ranks count in rank 0's memory in every way at once, that rank included, and no count may be
 * lost or doubled.
 * Arguments: the windows, the rounds in each, and optionally "hint" for acc_single_intrinsic. */
#include "counting.h"

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    if (argc > 3)
        hint_single_intrinsic();
    for (int window = 0; window < atoi(argv[1]); window++) {
        open_window(window % KINDS, WORLD, CELLS);
        count(atoi(argv[2]));
        check_counts(atoi(argv[2]) * ranks);
        close_window(window % KINDS);
    }
    return end();
}
