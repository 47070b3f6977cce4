/* The choice buffers of mpi_f08, which come as descriptors. libmpi deals with those that have
   gaps: see src/sections. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "mpi.h"

enum { MAX_RANK = 15 };

/* gfortran's, since its version 8. */
struct descriptor {
    void *base;
    ptrdiff_t offset;
    size_t element_size;
    int version;
    signed char rank, type;
    short attribute;
    /* The bytes in a stride of one. */
    ptrdiff_t span;
    struct { ptrdiff_t stride, lower, upper; } dimensions[MAX_RANK];
};

/* Intel's compilers pass their own descriptor to the same procedures. Its first flag is always set,
   and lies where gfortran has a version of 0, or of 1 together with a type. */
struct intel_descriptor {
    void *base;
    size_t element_size;
    ptrdiff_t offset;
    size_t flags, rank, reserved;
    struct { ptrdiff_t count, step, lower; } dimensions[MAX_RANK];
};

struct message {
    MPI_Count count;
    MPI_Datatype datatype;
    bool is_owned;
};

/* Where a section was passed, for errors. */
struct site {
    const char *function, *parameter;
    int owner;
};

struct stages;
int MPIR_Fortran_unstage(struct stages **stages, MPI_Request *request);

#pragma GCC visibility push(hidden)

/* Negative in the last dimension of an array of assumed size. */
static inline ptrdiff_t count_of(const struct descriptor *array, int dimension)
{
    return array->dimensions[dimension].upper - array->dimensions[dimension].lower + 1;
}

/* has_gaps settles whole arrays itself, and leaves the rest to this. */
bool irregular_array_has_gaps(const struct descriptor *array);
__attribute__((always_inline)) static inline bool has_gaps(const struct descriptor *buffer)
{
    if (buffer->version)
        return irregular_array_has_gaps(buffer);
    ptrdiff_t stride = 1;
    for (int i = 0; i < buffer->rank; stride *= count_of(buffer, i++))
        if (buffer->dimensions[i].stride != stride || buffer->span != buffer->element_size)
            return irregular_array_has_gaps(buffer);
    return false;
}

/* These raise their errors, and return the code. */
int describe(const struct descriptor *array, struct message *message, int partitions,
             const struct site *site);
int require_contiguous(const struct descriptor *array, const struct message *message,
                       const struct site *site);

void *stage(const struct descriptor *array, bool is_written, struct stages **stages);

#pragma GCC visibility pop

#define OWNED_MESSAGE __attribute__((cleanup(free_message))) struct message
static inline void free_message(struct message *message)
{
    if (message->is_owned)
        PMPI_Type_free(&message->datatype);
}

/* Written back at the end of their scope, unless a request has taken them. */
#define OWNED_STAGES __attribute__((cleanup(free_stages))) struct stages *
static inline void free_stages(struct stages **stages)
{
    if (*stages)
        MPIR_Fortran_unstage(stages, NULL);
}
