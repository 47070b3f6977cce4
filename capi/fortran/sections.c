/* Reading descriptors: see sections.h. */
#include "sections.h"

/* What libmpi takes, which knows no compiler's descriptor. */
struct section {
    void *base;
    size_t element_size, rank;
    struct { ptrdiff_t count, step; } dimensions[MAX_RANK];
};

int MPIR_Fortran_describe_section(const struct section *section, struct message *message,
                                  int partitions, const struct site *site);
int MPIR_Fortran_require_contiguous(const struct section *section, const struct message *message,
                                    const struct site *site);
void *MPIR_Fortran_stage_section(const struct section *section, bool is_written,
                                 struct stages **stages);

static ptrdiff_t step_of(const struct descriptor *array, int dimension)
{
    ptrdiff_t span = array->span ? array->span : (ptrdiff_t)array->element_size;
    return array->dimensions[dimension].stride * span;
}

static size_t element_size(const struct descriptor *array)
{
    /* For CLASS(*), the field holds the size of a pointer. */
    enum { UNLIMITED_POLYMORPHIC = 10 };
    return array->type == UNLIMITED_POLYMORPHIC ? (size_t)array->span : array->element_size;
}

bool irregular_array_has_gaps(const struct descriptor *array)
{
    ptrdiff_t size = element_size(array);
    bool found = false;
    for (int i = 0; i < array->rank; i++) {
        found |= count_of(array, i) > 1 && step_of(array, i) != size;
        size *= count_of(array, i);
        if (size <= 0)
            return false;
    }
    /* The bounds of an array that is not allocated mean nothing. */
    return found && array->base;
}

static struct section section_of(const struct descriptor *array)
{
    struct section section = {array->base, element_size(array), array->rank};
    for (int i = 0; i < array->rank; i++) {
        section.dimensions[i].count = count_of(array, i);
        section.dimensions[i].step = step_of(array, i);
    }
    return section;
}

int describe(const struct descriptor *array, struct message *message, int partitions,
             const struct site *site)
{
    struct section section = section_of(array);
    return MPIR_Fortran_describe_section(&section, message, partitions, site);
}

int require_contiguous(const struct descriptor *array, const struct message *message,
                       const struct site *site)
{
    struct section section = section_of(array);
    return MPIR_Fortran_require_contiguous(&section, message, site);
}

void *stage(const struct descriptor *array, bool is_written, struct stages **stages)
{
    struct section section = section_of(array);
    return MPIR_Fortran_stage_section(&section, is_written, stages);
}
