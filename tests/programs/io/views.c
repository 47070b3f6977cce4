/* Random interleaved views, written and read in every way, against the bytes they should give. */
#include "../bindings/check.h"

#include <unistd.h>

enum { BACKGROUND = 0xee, NOBODY = -1 };

/* The same sequence on every rank. */
static int below(int limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % limit);
}

static unsigned char byte_at(int offset) {
    return (unsigned char)(offset % 199);
}

/* A stretch of a file, dealt to the ranks in pieces. */
struct deal {
    int len;
    int *owner;
    int mine;
    MPI_Datatype filetype;
};

static struct deal new_deal(int len, int longest, int regular, int holes) {
    struct deal deal = {len, malloc(len * sizeof(int)), 0, MPI_DATATYPE_NULL};
    int *lengths = malloc(len * sizeof(int)), *starts = malloc(len * sizeof(int)), count = 0;
    for (int at = 0, turn = 0; at < len; turn++) {
        int length = regular ? longest : 1 + below(longest);
        int owner = (regular ? turn : below(1000)) % (ranks + holes);
        length = length < len - at ? length : len - at;
        if (owner == rank) {
            lengths[count] = length;
            starts[count++] = at;
            deal.mine += length;
        }
        while (length--)
            deal.owner[at++] = owner < ranks ? owner : NOBODY;
    }
    MPI_Type_indexed(count, lengths, starts, MPI_BYTE, &deal.filetype);
    MPI_Type_commit(&deal.filetype);
    free(lengths);
    free(starts);
    return deal;
}

static void fill_background(const char *path, int len) {
    if (rank == 0) {
        FILE *file = fopen(path, "w");
        while (len--)
            fputc(BACKGROUND, file);
        fclose(file);
    }
    MPI_Barrier(WORLD);
}

static void check_contents(const char *path, const struct deal *deal, int displacement) {
    FILE *file = fopen(path, "r");
    for (int at = -displacement; at < deal->len; at++) {
        int written = at >= 0 && deal->owner[at] != NOBODY;
        CHECK(fgetc(file) == (written ? byte_at(at) : BACKGROUND));
    }
    CHECK(fgetc(file) == EOF);
    fclose(file);
}

static void trial(const char *path) {
    static const int longest[] = {1, 8, 100, 5000, 20000};
    int piece = longest[below(5)], len = 1 + below(piece < 100 ? 30000 : 200000);
    int regular = below(2), holes = below(2), displacement = below(5000);
    int collective = below(3), spacing = 1 + below(2), cut = below(len + 1);
    struct deal deal = new_deal(len, piece, regular, holes);
    fill_background(path, displacement + len);

    MPI_Info hints;
    MPI_Info_create(&hints);
    if (below(2))
        MPI_Info_set(hints, "cb_buffer_size", "8192");
    if (below(2))
        MPI_Info_set(hints, "cb_nodes", below(2) ? "1" : "2");
    MPI_File file;
    MPI_File_open(WORLD, path, MPI_MODE_RDWR, hints, &file);
    MPI_File_set_view(file, displacement, MPI_BYTE, deal.filetype, "native", MPI_INFO_NULL);

    MPI_Datatype spaced = resized(MPI_BYTE, spacing);
    unsigned char *out = calloc(deal.mine + 1, spacing), *in = calloc(deal.mine + 1, spacing);
    int before_cut = 0, count;
    for (int at = 0, next = 0; at < len; at++)
        if (deal.owner[at] == rank) {
            out[spacing * next++] = byte_at(at);
            before_cut += at < cut;
        }

    MPI_Status status;
    int half = deal.mine / 2;
    (collective ? MPI_File_write_all : MPI_File_write)(file, out, half, spaced, &status);
    (collective ? MPI_File_write_all : MPI_File_write)(file, out + half * spacing,
                                                       deal.mine - half, spaced, &status);
    MPI_Get_count(&status, spaced, &count);
    CHECK(count == deal.mine - half);
    MPI_Barrier(WORLD);
    check_contents(path, &deal, displacement);

    /* A read stops at the end of the file, and leaves the rest of the buffer alone. */
    MPI_File_set_size(file, displacement + cut);
    (collective ? MPI_File_read_at_all : MPI_File_read_at)(file, 0, in, deal.mine, spaced, &status);
    MPI_Get_count(&status, spaced, &count);
    CHECK(count == before_cut);
    memset(out + before_cut * spacing, 0, (deal.mine - before_cut) * spacing);
    CHECK(memcmp(in, out, deal.mine * spacing) == 0);

    MPI_File_close(&file);
    MPI_Info_free(&hints);
    MPI_Type_free(&spaced);
    MPI_Type_free(&deal.filetype);
    free(deal.owner);
    free(out);
    free(in);
}

int main(void) {
    begin(MPI_THREAD_MULTIPLE);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    for (int round = 0; round < 60; round++)
        trial("views.dat");
    CHECK(rank != 0 || unlink("views.dat") == 0);
    return finish();
}
