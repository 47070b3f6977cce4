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

static void read_section(const struct descriptor *array, struct section *section)
{
    section->base = array->base;
    if (array->version != 0 && (array->version != 1 || array->type == 0)) {
        const struct intel_descriptor *intel = (const void *)array;
        section->element_size = intel->element_size;
        section->rank = intel->rank < MAX_RANK ? intel->rank : MAX_RANK;
        for (size_t i = 0; i < section->rank; i++) {
            section->dimensions[i].count = intel->dimensions[i].count;
            section->dimensions[i].step = intel->dimensions[i].step;
        }
        return;
    }
    section->element_size = element_size(array);
    section->rank = array->rank;
    for (int i = 0; i < array->rank; i++) {
        section->dimensions[i].count = count_of(array, i);
        section->dimensions[i].step = step_of(array, i);
    }
}

bool irregular_array_has_gaps(const struct descriptor *array)
{
    struct section section;
    read_section(array, &section);
    ptrdiff_t size = section.element_size;
    bool found = false;
    for (size_t i = 0; i < section.rank; i++) {
        found |= section.dimensions[i].count > 1 && section.dimensions[i].step != size;
        size *= section.dimensions[i].count;
        if (size <= 0)
            return false;
    }
    /* The bounds of an array that is not allocated mean nothing. */
    return found && section.base;
}

static struct section section_of(const struct descriptor *array)
{
    struct section section = {0};
    read_section(array, &section);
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
