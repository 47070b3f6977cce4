/* What every rank derives from the seed: the plan, and the content of each buffer. */
#include <malloc.h>
#include <time.h>

#include "../p2p/check.h"

#define ONE_OF(...) ((const int[]){__VA_ARGS__})[plan(LENGTH(((const int[]){__VA_ARGS__})))]

enum { MAX_RANKS = 8, MAX_POWER = 20, MAX_SIZE = 2 << MAX_POWER, POOL_SIZE = MAX_SIZE + (1 << 18) };

/* All ranks draw the same numbers from the first stream, and each its own from the second. */
static uint64_t shared_stream, own_stream;
static unsigned char *pool;

static uint64_t draw(uint64_t *stream)
{
    uint64_t mixed = *stream += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    return mixed ^ mixed >> 32;
}

static int plan(int choices) { return draw(&shared_stream) % choices; }

static int whim(int choices) { return draw(&own_stream) % choices; }

static void model_begin(uint64_t seed)
{
    CHECK(ranks <= MAX_RANKS);
    /* Fresh pages for every buffer would cost more than the traffic. */
    mallopt(M_MMAP_THRESHOLD, 8 * MAX_SIZE);
    mallopt(M_TRIM_THRESHOLD, 32 * MAX_SIZE);
    shared_stream = draw(&seed);
    own_stream = draw(&seed) + rank;
    uint64_t *words = malloc(POOL_SIZE);
    for (size_t at = 0; at < POOL_SIZE / sizeof *words; at++)
        words[at] = draw(&shared_stream);
    pool = (unsigned char *)words;
}

static void model_end(void) { free(pool); }

/* MAX_SIZE bytes that no other buffer is likely to hold. */
static const void *plan_content(void) { return pool + 8 * plan((POOL_SIZE - MAX_SIZE) / 8); }

/* Protocols change at powers of two, give or take a header. */
static int plan_size(int max_power)
{
    int power = 1 << plan(max_power + 1);
    int near = plan(65) - 48, anywhere = plan(power);
    int size = power + ONE_OF(-17, -16, -15, -1, 0, 1, near, anywhere);
    return size < 0 ? 0 : size;
}

/* Leaves MPI for a moment, so that faults find transfers half done and ranks out of step. */
static void dawdle(void)
{
    if (whim(8) == 0)
        nanosleep(&(struct timespec){.tv_nsec = whim(3000000)}, NULL);
}

static inline void *copy_of(const void *content, size_t size) { return memcpy(blank(size), content, size); }

#define SAME(got, wanted, size) same(got, wanted, size, __FILE__, __LINE__)

static void same(const void *got, const void *wanted, size_t size, const char *file, int line)
{
    if (memcmp(got, wanted, size) == 0)
        return;
    size_t at = 0;
    while (((const char *)got)[at] == ((const char *)wanted)[at])
        at++;
    fprintf(stderr, "byte %zu of %zu is wrong\n", at, size);
    fail("the data differs from the model", file, line);
}

static inline void add(void *sums, const void *terms, int count)
{
    for (int at = 0; at < count; at++)
        ((uint32_t *)sums)[at] += ((const uint32_t *)terms)[at];
}

/* Bytes in blocks with gaps between them; contiguous if there is no gap. */
typedef struct {
    int block, gap;
} Layout;

static inline Layout plan_layout(void)
{
    if (plan(4))
        return (Layout){MAX_SIZE, 0};
    int block = ONE_OF(8, 61, 1024, 9001);
    return (Layout){block, ONE_OF(1, 8)};
}

static size_t span(Layout layout, int size) { return size + size / layout.block * layout.gap; }

/* A buffer for `capacity` bytes that holds `size` of them, and is untouched elsewhere. */
static unsigned char *laid_out(Layout layout, int capacity, const void *content, int size)
{
    unsigned char *buffer = blank(span(layout, capacity));
    for (int at = 0; at < size; at += layout.block) {
        int length = size - at < layout.block ? size - at : layout.block;
        memcpy(buffer + span(layout, at), (const char *)content + at, length);
    }
    return buffer;
}

/* Checks and frees a buffer that should equal what `laid_out` gives. */
static inline void expect_laid_out(void *got, Layout layout, int capacity, const void *content, int size)
{
    unsigned char *wanted = laid_out(layout, capacity, content, size);
    SAME(got, wanted, span(layout, capacity) + 1);
    free(wanted);
    free(got);
}

typedef struct {
    int count;
    MPI_Datatype type;
} Shape;

static inline Shape shape_of(Layout layout, int size)
{
    if (layout.gap == 0)
        return (Shape){size, MPI_BYTE};
    int blocks = size / layout.block, lengths[] = {1, size % layout.block};
    MPI_Aint places[] = {0, span(layout, blocks * layout.block)};
    MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_BYTE}, whole;
    MPI_Type_vector(blocks, layout.block, layout.block + layout.gap, MPI_BYTE, &parts[0]);
    MPI_Type_create_struct(2, lengths, places, parts, &whole);
    MPI_Type_free(&parts[0]);
    MPI_Type_commit(&whole);
    return (Shape){1, whole};
}

/* Allowed while a transfer still uses the type. */
static inline void shape_free(Shape shape)
{
    if (shape.type != MPI_BYTE)
        MPI_Type_free(&shape.type);
}
