/* Conversions of numbers, strings and attributes: see convert.h. */
#include "convert.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void count_from_one(MPI_Fint *indices, int count)
{
    for (int i = 0; i < count; i++)
        if (indices[i] != MPI_UNDEFINED)
            indices[i]++;
}

static void *require_memory(void *memory)
{
    if (!memory) {
        fprintf(stderr, "Trunkline: no memory to convert the arguments of a Fortran call\n");
        PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    }
    return memory;
}

void *allocate(size_t count, size_t size)
{
    return require_memory(calloc(count, size));
}

MPI_Aint *c_displacements(const MPI_Fint *displacements, int count)
{
    MPI_Aint *wide = allocate(count > 0 ? count : 1, sizeof *wide);
    for (int i = 0; i < count; i++)
        wide[i] = displacements[i];
    return wide;
}

void free_displacements(MPI_Aint **displacements)
{
    free(*displacements);
}

void free_string(char **string)
{
    free(*string);
}

void free_list(char ***list)
{
    for (char **each = *list; each && *each; each++)
        free(*each);
    free(*list);
}

void free_lists(char ****lists)
{
    for (char ***each = *lists; each && *each; each++)
        free_list(each);
    free(*lists);
}

static size_t trimmed_length(const char *text, size_t length)
{
    while (length > 0 && text[length - 1] == ' ')
        length--;
    return length;
}

char *c_string(const char *text, size_t length)
{
    length = trimmed_length(text, length);
    for (; length > 0 && *text == ' '; length--)
        text++;
    return memcpy(allocate(length + 1, 1), text, length);
}

char **c_strings(const char *array, size_t length, int step, int count)
{
    char **list = allocate(count > 0 ? count + 1 : 1, sizeof *list);
    for (int i = 0; i < count; i++)
        list[i] = c_string(array + i * length * step, length);
    return list;
}

char **c_arguments(const char *array, size_t length, int step)
{
    if (is_argv_null(array))
        return MPI_ARGV_NULL;
    int count = 0;
    while (trimmed_length(array + count * length * step, length) > 0)
        count++;
    return c_strings(array, length, step, count);
}

char ***c_argument_lists(const char *array, size_t length, int count)
{
    if (is_argvs_null(array) || count < 0)
        return MPI_ARGVS_NULL;
    char ***lists = allocate(count + 1, sizeof *lists);
    for (int i = 0; i < count; i++)
        lists[i] = c_arguments(array + i * length, length, count);
    return lists;
}

void fortran_string(char *text, size_t length, const char *source)
{
    if (source[0] == UNWRITTEN)
        return;
    size_t used = strnlen(source, length);
    memcpy(text, source, used);
    memset(text + used, ' ', length - used);
}

/* In MPICH's ABI each predefined key is odd in C, and the next even number in Fortran. */
#ifdef OPEN_MPI
enum { FORTRAN_KEY_OFFSET = 0 };
#else
enum { FORTRAN_KEY_OFFSET = 1 };
#endif

static int is_predefined(MPI_Fint keyval)
{
    return keyval >= MPI_TAG_UB && keyval <= MPI_WIN_MODEL + FORTRAN_KEY_OFFSET;
}

int c_keyval(MPI_Fint keyval)
{
    return is_predefined(keyval) ? (keyval - FORTRAN_KEY_OFFSET) | FORTRAN_KEY_OFFSET : keyval;
}

/* In libmpi, which frees a value once no attribute holds its address: see src/cells.rs. */
void *MPIR_Fortran_attribute(int keyval, MPI_Aint value);

void *c_attribute(MPI_Fint keyval, MPI_Aint value)
{
    return require_memory(MPIR_Fortran_attribute(keyval, value));
}

MPI_Aint fortran_value(MPI_Fint keyval, void *attribute)
{
    if (MPIR_Is_fortran_attribute(keyval, attribute))
        return *(MPI_Aint *)attribute;
    return (MPI_Aint)attribute;
}

/* C is given the address of a predefined attribute, and Fortran its value. */
MPI_Aint fortran_attribute(MPI_Fint keyval, void *value)
{
    if (!is_predefined(keyval))
        return fortran_value(keyval, value);
    if (c_keyval(keyval) == MPI_WIN_BASE)
        return (MPI_Aint)value;
    return c_keyval(keyval) == MPI_WIN_SIZE ? *(MPI_Aint *)value : *(int *)value;
}
