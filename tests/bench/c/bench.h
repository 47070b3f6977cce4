/* What the benchmark's driver and its cases share. */
#ifndef BENCH_H
#define BENCH_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The state of one case. Every rank runs the same number of iterations. */
struct run {
    int rank, ranks;
    size_t bytes;       /* of one message */
    uint64_t iteration; /* counts up, so that no payload repeats */
    bool thorough;      /* write and check every word, not only the first and the last */
    const char *variant; /* what follows a slash in the case's name, or "" */
    char *out, *in;     /* each holds `buffers` messages, or `buffers` for each rank */
};

struct benchmark {
    const char *name;
    void (*iterate)(struct run *);
    int operations; /* in one iteration: the time is divided by this */
    int buffers;
    bool buffers_per_rank;
    void (*prepare)(struct run *); /* optional, not timed */
    void (*finish)(struct run *);  /* optional, not timed */
};

/* The families of cases, each ended by one with no name. */
extern const struct benchmark messages[], datatypes[], collectives[], windows[], files[], local_calls[];

/* Each even rank is paired with the next, and sends first. */
static inline int peer_of(const struct run *run) { return run->rank ^ 1; }
static inline bool is_sender(const struct run *run) { return run->rank % 2 == 0; }

_Noreturn void fail(const char *what);
double now(void);

/* For two ranks: the microseconds that a cache line takes one way, once it is shared. */
void share_line(const struct run *run);
double line_time(const struct run *run);

/* Differs between iterations, between senders, and between one sender's messages. */
static inline uint64_t seed_of(const struct run *run, int sender, int message)
{
    return (run->iteration << 24 | (uint64_t)sender << 14 | message) * 0x9e3779b97f4a7c15u;
}

static inline void write_message(const struct run *run, void *buffer, uint64_t seed)
{
    uint64_t *words = buffer;
    size_t count = run->bytes / 8;
    if (run->thorough)
        for (size_t i = 0; i < count; i++)
            words[i] = seed + i;
    words[0] = seed;
    words[count - 1] = seed + count - 1;
}

static inline void check_message(const struct run *run, const void *buffer, uint64_t seed)
{
    const uint64_t *words = buffer;
    size_t count = run->bytes / 8;
    uint64_t wrong = (words[0] ^ seed) | (words[count - 1] ^ (seed + count - 1));
    if (run->thorough)
        for (size_t i = 0; i < count; i++)
            wrong |= words[i] ^ (seed + i);
    if (wrong)
        fail("wrong data in a message");
}

/* Terms of a sum are small whole numbers, so that it is exact in any order. */
static inline double term(const struct run *run, size_t index)
{
    return (double)((run->iteration + index) % 4096);
}

/* The distance between the terms that are written and checked. */
static inline size_t term_step(const struct run *run)
{
    return run->thorough || run->bytes == 8 ? 1 : run->bytes / 8 - 1;
}

static inline void write_terms(const struct run *run)
{
    double *terms = (double *)run->out;
    for (size_t i = 0; i < run->bytes / 8; i += term_step(run))
        terms[i] = term(run, i) + run->rank;
}

/* Checks the sum over the first so many `ranks`. */
static inline void check_sums(const struct run *run, int ranks)
{
    const double *sums = (const double *)run->in;
    for (size_t i = 0; i < run->bytes / 8; i += term_step(run))
        if (sums[i] != ranks * term(run, i) + ranks * (ranks - 1) / 2)
            fail("wrong sum");
}

#endif
