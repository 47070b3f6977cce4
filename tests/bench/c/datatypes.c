/* Derived datatypes. The variant names a layout, which selects some of a buffer's 8-byte words. */
#include "bench.h"

#include <stdlib.h>
#include <string.h>

/* No layout spreads its data over more than this many times its size. */
enum { SPREAD = 4, BLOCK = 8, ROW = 32 };

static MPI_Datatype type;
static int count;
/* The place of each word of the message. */
static int *places;

static int every_second(int word) { return 2 * word; }
static int in_blocks(int word) { return word / BLOCK * 2 * BLOCK + word % BLOCK; }
static int in_rows(int word) { return word / ROW * (ROW + 2) + word % ROW + 1; }
static int in_structs(int word) { return word / 4 * 6 + word % 4 + (word % 4 == 3); }
static int scattered(int word) { return 3 * word + (word * 2654435761u >> 16) % 3; }

static int (*make_type(const struct run *run, const char *layout))(int)
{
    int words = run->bytes / 8;
    count = 1;
    if (strcmp(layout, "") == 0) {
        MPI_Type_vector(words, 1, 2, MPI_DOUBLE, &type);
        return every_second;
    }
    if (words % ROW)
        fail("this layout needs a multiple of 256 bytes");
    if (strcmp(layout, "blocks") == 0) {
        MPI_Type_vector(words / BLOCK, BLOCK, 2 * BLOCK, MPI_DOUBLE, &type);
        return in_blocks;
    }
    if (strcmp(layout, "subarray") == 0) {
        int sizes[] = {words / ROW, ROW + 2}, inner[] = {words / ROW, ROW}, starts[] = {0, 1};
        MPI_Type_create_subarray(2, sizes, inner, starts, MPI_ORDER_C, MPI_DOUBLE, &type);
        return in_rows;
    }
    if (strcmp(layout, "struct") == 0) {
        MPI_Datatype fields;
        MPI_Type_create_struct(2, (int[]){3, 2}, (MPI_Aint[]){0, 32},
                               (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &fields);
        MPI_Type_create_resized(fields, 0, 48, &type);
        MPI_Type_free(&fields);
        count = words / 4;
        return in_structs;
    }
    if (strcmp(layout, "indexed") != 0)
        fail("no such layout");
    for (int word = 0; word < words; word++)
        places[word] = scattered(word);
    MPI_Type_create_indexed_block(words, 1, places, MPI_DOUBLE, &type);
    return scattered;
}

static void open_layout(struct run *run)
{
    places = malloc(run->bytes / 8 * sizeof *places);
    int (*place)(int) = make_type(run, run->variant);
    MPI_Type_commit(&type);
    for (size_t word = 0; word < run->bytes / 8; word++)
        places[word] = place(word);
}

static void close_layout(struct run *run)
{
    (void)run;
    MPI_Type_free(&type);
    free(places);
}

static void write_layout(const struct run *run, uint64_t seed)
{
    for (size_t word = 0; word < run->bytes / 8; word += term_step(run))
        ((uint64_t *)run->out)[places[word]] = seed + word;
}

static void check_layout(const struct run *run, uint64_t seed)
{
    for (size_t word = 0; word < run->bytes / 8; word += term_step(run))
        if (((uint64_t *)run->in)[places[word]] != seed + word)
            fail("wrong data in a layout");
}

static void round_trip(struct run *run)
{
    for (int turn = 0; turn < 2; turn++) {
        if (run->rank % 2 == turn) {
            write_layout(run, seed_of(run, run->rank, 0));
            MPI_Send(run->out, count, type, peer_of(run), 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(run->in, count, type, peer_of(run), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            check_layout(run, seed_of(run, peer_of(run), 0));
        }
    }
}

static void pack_and_unpack(struct run *run)
{
    char *packed = run->in + SPREAD * run->bytes;
    int written = 0, read = 0;
    write_layout(run, seed_of(run, run->rank, 0));
    MPI_Pack(run->out, count, type, packed, run->bytes, &written, MPI_COMM_WORLD);
    MPI_Unpack(packed, run->bytes, &read, run->in, count, type, MPI_COMM_WORLD);
    check_layout(run, seed_of(run, run->rank, 0));
}

static void commit(struct run *run)
{
    MPI_Datatype kept = type;
    int size;
    make_type(run, run->variant);
    MPI_Type_commit(&type);
    MPI_Type_size(type, &size);
    if ((size_t)size * count != run->bytes)
        fail("a datatype has the wrong size");
    MPI_Type_free(&type);
    type = kept;
}

#define WITH_LAYOUT .buffers = SPREAD + 1, .prepare = open_layout, .finish = close_layout

const struct benchmark datatypes[] = {
    {"strided", round_trip, .operations = 2, WITH_LAYOUT},
    {"pack", pack_and_unpack, .operations = 1, WITH_LAYOUT},
    {"commit", commit, .operations = 1, WITH_LAYOUT},
    {0},
};
