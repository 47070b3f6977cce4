/* Datatype constructors, contents, packing, element counts and local reductions, through C. */
#include "check.h"

#include <limits.h>
#include <stddef.h>

static void transposes_between_ranks(void) {
    enum { SIDE = 300 };
    static int matrix[SIDE][SIDE], transposed[SIDE][SIDE];
    MPI_Datatype column, adjacent;
    for (int at = 0; at < SIDE * SIDE; at++)
        matrix[at / SIDE][at % SIDE] = at;
    MPI_Type_vector(SIDE, 1, SIDE, MPI_INT, &column);
    MPI_Type_create_resized(column, 0, sizeof(int), &adjacent);
    MPI_Type_free(&column);
    MPI_Sendrecv(matrix, SIDE, committed(adjacent), next, 0, transposed, SIDE * SIDE,
                 MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    for (int at = 0; at < SIDE * SIDE; at++)
        CHECK(transposed[at % SIDE][at / SIDE] == at);
    MPI_Type_free(&adjacent);
}

static void structures_at_absolute_addresses(void) {
    struct { double mass; char mark[3]; } body = {2.5, "ab"};
    MPI_Aint addresses[2], lower, extent;
    MPI_Datatype type;
    MPI_Status status;
    char packed[11];
    int position = 0, count;
    MPI_Get_address(&body.mass, &addresses[0]);
    MPI_Get_address(body.mark, &addresses[1]);
    MPI_Type_create_struct(2, (int[]){1, 3}, addresses, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &type);
    MPI_Type_get_extent(committed(type), &lower, &extent);
    CHECK(lower == addresses[0] && extent == sizeof body);

    MPI_Pack(MPI_BOTTOM, 1, type, packed, sizeof packed, &position, MPI_COMM_SELF);
    CHECK(position == 11 && memcmp(packed, &body, 11) == 0);
    CHECK(class_of(MPI_Pack(MPI_BOTTOM, 1, type, packed, 11, &position, MPI_COMM_SELF)) == MPI_ERR_TRUNCATE);

    memset(&body, 0, sizeof body);
    MPI_Sendrecv(packed, 9, MPI_PACKED, 0, 0, MPI_BOTTOM, 1, type, 0, 0, MPI_COMM_SELF, &status);
    CHECK(body.mass == 2.5 && strcmp(body.mark, "a") == 0);
    MPI_Get_count(&status, type, &count);
    CHECK(count == MPI_UNDEFINED);
    MPI_Get_elements(&status, type, &count);
    CHECK(count == 2);
    MPI_Status_set_elements(&status, type, 8);
    MPI_Get_count(&status, type, &count);
    CHECK(count == 2);
    MPI_Type_free(&type);
}

static void contents_repeat_the_arguments(void) {
    int given[] = {6, 4, 2, 9, 8, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK, 2,
                   MPI_DISTRIBUTE_DFLT_DARG, 2, 3, MPI_ORDER_FORTRAN};
    int integers[12], integer_count, address_count, type_count, combiner;
    MPI_Datatype type, old, real, again;
    MPI_Type_create_darray(6, 4, 2, given + 3, given + 5, given + 7, given + 9, given[11], MPI_INT, &type);
    MPI_Type_get_envelope(type, &integer_count, &address_count, &type_count, &combiner);
    CHECK(integer_count == 12 && address_count == 0 && type_count == 1 && combiner == MPI_COMBINER_DARRAY);
    MPI_Type_get_contents(type, 12, 0, 1, integers, NULL, &old);
    CHECK(memcmp(integers, given, sizeof given) == 0 && old == MPI_INT);
    MPI_Type_free(&type);

    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &real);
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again);
    MPI_Type_get_contents(real, 2, 0, 0, integers, NULL, NULL);
    CHECK(real == again && integers[0] == 10 && integers[1] == MPI_UNDEFINED);
}

static void large_counts(void) {
    MPI_Count many = 3LL << 31, bytes, count;
    MPI_Datatype type, old;
    int small;
    MPI_Type_contiguous_c(many, MPI_SHORT, &type);
    MPI_Type_size_c(type, &bytes);
    MPI_Type_size(type, &small);
    CHECK(bytes == 2 * many && small == MPI_UNDEFINED);
    MPI_Type_get_contents_c(type, 0, 0, 1, 1, NULL, NULL, &count, &old);
    CHECK(count == many && old == MPI_SHORT);
    CHECK(class_of(MPI_Type_contiguous_c(LLONG_MAX, type, &old)) == MPI_ERR_TYPE);
    MPI_Type_free(&type);
}

static void external32_long_double(void) {
    long double value = -1.5, back = 0;
    unsigned char bytes[16];
    MPI_Aint written = 0, read = 0;
    MPI_Pack_external("external32", &value, 1, MPI_LONG_DOUBLE, bytes, 16, &written);
    CHECK(written == 16 && memcmp(bytes, "\xbf\xff\x80\0", 4) == 0);
    MPI_Unpack_external("external32", bytes, 16, &read, &back, 1, MPI_LONG_DOUBLE);
    MPI_Reduce_local(&value, &back, 1, MPI_LONG_DOUBLE, MPI_PROD);
    CHECK(back == 2.25);
}

static MPI_Datatype seen;

static void subtract(void *in, void *inout, int *count, MPI_Datatype *type) {
    seen = *type;
    for (int at = 0; at < 2 * *count; at++)
        ((int *)inout)[at] = ((int *)in)[at] - ((int *)inout)[at];
}

static void user_operation(void) {
    MPI_Datatype pair;
    MPI_Op op;
    int in[] = {10, 20}, inout[] = {1, 2}, commutes;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Op_create(subtract, 0, &op);
    MPI_Op_commutative(op, &commutes);
    MPI_Reduce_local(in, inout, 1, committed(pair), op);
    CHECK(!commutes && seen == pair && inout[0] == 9 && inout[1] == 18);
    MPI_Op_free(&op);
    MPI_Type_free(&pair);
    CHECK(op == MPI_OP_NULL && pair == MPI_DATATYPE_NULL);
}

static void bad_arguments(void) {
    MPI_Datatype type, named = MPI_INT;
    double a = 1, b = 1;
    CHECK(class_of(MPI_Type_contiguous(-1, MPI_INT, &type)) == MPI_ERR_COUNT);
    CHECK(class_of(MPI_Type_contiguous(1, MPI_DATATYPE_NULL, &type)) == MPI_ERR_TYPE);
    CHECK(class_of(MPI_Type_create_subarray(1, (int[]){4}, (int[]){3}, (int[]){2}, MPI_ORDER_C,
                                            MPI_INT, &type)) == MPI_ERR_ARG);
    CHECK(class_of(MPI_Type_free(&named)) == MPI_ERR_TYPE);
    CHECK(class_of(MPI_Reduce_local(&a, &b, 1, MPI_DOUBLE, MPI_BAND)) == MPI_ERR_OP);
}

int main(void) {
    begin(MPI_THREAD_MULTIPLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    transposes_between_ranks();
    structures_at_absolute_addresses();
    contents_repeat_the_arguments();
    large_counts();
    external32_long_double();
    user_operation();
    bad_arguments();
    return finish();
}
