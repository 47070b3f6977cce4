/* Solves Poisson's equation on the unit square by conjugate gradients. Each rank owns a band of
 * the grid's rows; every iteration exchanges halos with two neighbours and sums two dot products.
 *
 *     mpicc -O2 cg.c -o cg -lm
 *     mpirun -n 4 ./cg [POINTS_PER_SIDE]
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_SIDE = 256, MAX_SIDE = 32768 };
static const double TOLERANCE = 1e-10;

/* This rank's rows. A field has a border all round: zero at the boundary, else a halo. */
struct band {
    int side, first_row, rows;
    int above, below; /* neighbouring ranks */
};

static size_t at(const struct band *band, int row, int column)
{
    return (size_t)row * (band->side + 2) + column;
}

static double *new_field(const struct band *band)
{
    double *field = calloc(at(band, band->rows + 2, 0), sizeof *field);
    if (!field) {
        fprintf(stderr, "out of memory\n");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return field;
}

static void exchange_halos(const struct band *band, double *field)
{
    MPI_Request requests[4];
    int side = band->side, rows = band->rows;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Irecv(&field[at(band, 0, 1)], side, MPI_DOUBLE, band->above, 0, world, &requests[0]);
    MPI_Irecv(&field[at(band, rows + 1, 1)], side, MPI_DOUBLE, band->below, 0, world, &requests[1]);
    MPI_Isend(&field[at(band, 1, 1)], side, MPI_DOUBLE, band->above, 0, world, &requests[2]);
    MPI_Isend(&field[at(band, rows, 1)], side, MPI_DOUBLE, band->below, 0, world, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

/* result = the five-point Laplacian of field, negated and scaled by the spacing squared. */
static void apply_operator(const struct band *band, double *field, double *result)
{
    size_t width = band->side + 2;
    exchange_halos(band, field);
    for (int row = 1; row <= band->rows; row++)
        for (size_t i = at(band, row, 1); i <= at(band, row, band->side); i++)
            result[i] =
                4 * field[i] - field[i - 1] - field[i + 1] - field[i - width] - field[i + width];
}

static double dot(const struct band *band, const double *a, const double *b)
{
    double own = 0, total;
    for (size_t i = at(band, 1, 0); i < at(band, band->rows + 1, 0); i++)
        own += a[i] * b[i];
    MPI_Allreduce(&own, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return total;
}

/* y = a x + b y */
static void combine(const struct band *band, double a, const double *x, double b, double *y)
{
    for (size_t i = at(band, 1, 0); i < at(band, band->rows + 1, 0); i++)
        y[i] = a * x[i] + b * y[i];
}

/* Improves `solution`, which starts at zero, until `residual` is small. Returns the iterations. */
static int solve(const struct band *band, double *residual, double *solution)
{
    double *direction = new_field(band), *image = new_field(band);
    combine(band, 1, residual, 0, direction);
    double squared = dot(band, residual, residual), goal = squared * TOLERANCE * TOLERANCE;
    int iterations = 0;
    for (; squared > goal && iterations < 10 * band->side; iterations++) {
        apply_operator(band, direction, image);
        double step = squared / dot(band, direction, image), previous = squared;
        combine(band, step, direction, 1, solution);
        combine(band, -step, image, 1, residual);
        squared = dot(band, residual, residual);
        combine(band, 1, residual, squared / previous, direction);
    }
    free(direction);
    free(image);
    return iterations;
}

/* The answer is chosen first, so that the result can be checked. */
static double *known_solution(const struct band *band)
{
    double *field = new_field(band), spacing = 1.0 / (band->side + 1);
    for (int row = 1; row <= band->rows; row++)
        for (int column = 1; column <= band->side; column++) {
            double x = column * spacing, y = (band->first_row + row) * spacing;
            field[at(band, row, column)] = x * (1 - x) * y * (1 - y);
        }
    return field;
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long side = argc > 1 ? atol(argv[1]) : DEFAULT_SIDE;
    if (side < ranks || side > MAX_SIDE) {
        if (rank == 0)
            fprintf(stderr, "the side must have from %d to %d points\n", ranks, MAX_SIDE);
        MPI_Finalize();
        return 2;
    }
    struct band band = {
        .side = side,
        .first_row = side * rank / ranks,
        .rows = side * (rank + 1) / ranks - side * rank / ranks,
        .above = rank > 0 ? rank - 1 : MPI_PROC_NULL,
        .below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL,
    };
    double *known = known_solution(&band);
    double *residual = new_field(&band), *solution = new_field(&band);
    apply_operator(&band, known, residual);

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    int iterations = solve(&band, residual, solution);
    double seconds = MPI_Wtime() - start;

    combine(&band, -1, known, 1, solution);
    double error = sqrt(dot(&band, solution, solution) / dot(&band, known, known));
    if (rank == 0)
        printf("iterations %d\nerror %.1e\nseconds %.6f\n", iterations, error, seconds);
    free(known);
    free(residual);
    free(solution);
    MPI_Finalize();
    return error < 1e-6 ? 0 : 1;
}
