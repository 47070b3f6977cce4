/* Reduces elements that interleave in memory, as the columns of a matrix do. */
#include "check.h"

/* Each element is a column of a matrix of two rows, which is wide enough for one column per rank. */
static void add_columns(void *in, void *inout, int *count, MPI_Datatype *type) {
    for (int column = 0; column < *count; column++)
        for (int row = 0; row < 2; row++)
            ((int *)inout)[row * ranks + column] += ((int *)in)[row * ranks + column];
}

/* Whether the first columns of `matrix` are the sums over so many ranks, from the column `first` on. */
static int has_sums(const int *matrix, int columns, int first, int summed) {
    for (int row = 0; row < 2; row++)
        for (int column = 0; column < columns; column++) {
            int sum = 0;
            for (int r = 0; r < summed; r++)
                sum += datum(r, 0, row * ranks + first + column);
            if (matrix[row * ranks + column] != sum)
                return 0;
        }
    return 1;
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Datatype rows, column;
    MPI_Type_vector(2, 1, ranks, MPI_INT, &rows);
    MPI_Type_create_resized(rows, 0, sizeof(int), &column);
    MPI_Type_commit(&column);
    int own[2 * ranks], result[2 * ranks];
    for (int commutes = 0; commutes < 2; commutes++, case_number++) {
        MPI_Op op;
        MPI_Op_create(add_columns, commutes, &op);
        fill(own, 2 * ranks, 1, rank, 0);
        MPI_Allreduce(own, result, ranks, column, op, WORLD);
        CHECK(has_sums(result, ranks, 0, ranks));
        MPI_Scan(own, result, ranks, column, op, WORLD);
        CHECK(has_sums(result, ranks, 0, rank + 1));
        MPI_Reduce_scatter_block(own, result, 1, column, op, WORLD);
        CHECK(has_sums(result, 1, rank, ranks));
        MPI_Op_free(&op);
    }
    return end();
}
