/* The hand-written part of libmpifort: see convert.h. */
#include "convert.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The common blocks of shared.inc. */
#define COMMON __attribute__((aligned(16)))
COMMON struct { MPI_Fint bottom, in_place, status_ignore[MPI_F_STATUS_SIZE]; } mpipriv1_;
COMMON struct { MPI_Fint statuses_ignore[MPI_F_STATUS_SIZE], errcodes_ignore; } mpipriv2_;
COMMON struct { char argvs_null, argv_null; } mpiprivc_;
COMMON struct { MPI_Fint unweighted; } mpifcmb5_;
COMMON struct { MPI_Fint weights_empty; } mpifcmb9_;
COMMON struct { MPI_Fint buffer_automatic; } mpifcmba_;

__attribute__((constructor)) static void publish_ignored_statuses(void)
{
    MPI_F_STATUS_IGNORE = mpipriv1_.status_ignore;
    MPI_F_STATUSES_IGNORE = mpipriv2_.statuses_ignore;
    MPI_F08_STATUS_IGNORE = (MPI_F08_status *)MPI_F_STATUS_IGNORE;
    MPI_F08_STATUSES_IGNORE = (MPI_F08_status *)MPI_F_STATUSES_IGNORE;
}

int report(int code, MPI_Fint *ierror)
{
    if (ierror)
        *ierror = code;
    return code != MPI_SUCCESS && code != MPI_ERR_IN_STATUS;
}

void *c_address(void *address)
{
    if (address == &mpipriv1_.bottom) return MPI_BOTTOM;
    if (address == &mpipriv1_.in_place) return MPI_IN_PLACE;
    if (address == mpipriv1_.status_ignore) return MPI_STATUS_IGNORE;
    if (address == mpipriv2_.statuses_ignore) return MPI_STATUSES_IGNORE;
    if (address == &mpipriv2_.errcodes_ignore) return MPI_ERRCODES_IGNORE;
    if (address == &mpifcmb5_.unweighted) return MPI_UNWEIGHTED;
    if (address == &mpifcmb9_.weights_empty) return MPI_WEIGHTS_EMPTY;
    if (address == &mpifcmba_.buffer_automatic) return MPI_BUFFER_AUTOMATIC;
    return address;
}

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

static void *allocate(size_t count, size_t size)
{
    return require_memory(calloc(count, size));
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
    if (array == &mpiprivc_.argv_null)
        return MPI_ARGV_NULL;
    int count = 0;
    while (trimmed_length(array + count * length * step, length) > 0)
        count++;
    return c_strings(array, length, step, count);
}

char ***c_argument_lists(const char *array, size_t length, int count)
{
    if (array == &mpiprivc_.argvs_null || count < 0)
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

static int is_predefined(MPI_Fint keyval)
{
    return keyval >= MPI_TAG_UB && keyval <= MPI_WIN_MODEL + 1;
}

/* Each predefined key is odd in C, and the next even number in Fortran. */
int c_keyval(MPI_Fint keyval)
{
    return is_predefined(keyval) ? (keyval - 1) | 1 : keyval;
}

/* In libmpi, which frees a value once no attribute holds its address: see src/cells.rs. */
void *MPIR_Fortran_attribute(int keyval, MPI_Aint value);
bool MPIR_Is_fortran_attribute(int keyval, void *attribute);

void *c_attribute(MPI_Fint keyval, MPI_Aint value)
{
    return require_memory(MPIR_Fortran_attribute(keyval, value));
}

static MPI_Aint fortran_value(MPI_Fint keyval, void *attribute)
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

void *keep_callbacks(struct callbacks callbacks)
{
    return memcpy(allocate(1, sizeof callbacks), &callbacks, sizeof callbacks);
}

typedef void copy_procedure(MPI_Fint *object, MPI_Fint *keyval, MPI_Aint *extra_state,
                            MPI_Aint *value, MPI_Aint *copy, MPI_Fint *flag, MPI_Fint *ierror);
typedef void delete_procedure(MPI_Fint *object, MPI_Fint *keyval, MPI_Aint *value,
                              MPI_Aint *extra_state, MPI_Fint *ierror);
typedef void query_procedure(MPI_Aint *extra_state, MPI_Status *status, MPI_Fint *ierror);
typedef void free_procedure(MPI_Aint *extra_state, MPI_Fint *ierror);
typedef void cancel_procedure(MPI_Aint *extra_state, MPI_Fint *complete, MPI_Fint *ierror);
typedef void conversion_procedure(void *user, MPI_Fint *datatype, MPI_Fint *count, void *file,
                                  MPI_Offset *position, MPI_Aint *extra_state, MPI_Fint *ierror);
typedef void extent_procedure(MPI_Fint *datatype, MPI_Aint *extent, MPI_Aint *extra_state,
                              MPI_Fint *ierror);

int call_copy_fn(MPI_Comm object, int keyval, void *state, void *value, void *copy, int *flag)
{
    struct callbacks *callbacks = state;
    copy_procedure *procedure = callbacks->procedures[0];
    MPI_Aint original = fortran_value(keyval, value), result = 0;
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(&object, &keyval, &callbacks->extra_state, &original, &result, flag, &ierror);
    /* A copy belongs to the language that set the original. */
    if (ierror == MPI_SUCCESS && *flag)
        *(void **)copy = MPIR_Is_fortran_attribute(keyval, value) ? c_attribute(keyval, result)
                                                                  : (void *)result;
    return ierror;
}

int call_delete_fn(MPI_Comm object, int keyval, void *value, void *state)
{
    struct callbacks *callbacks = state;
    delete_procedure *procedure = callbacks->procedures[1];
    MPI_Aint attribute = fortran_value(keyval, value);
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(&object, &keyval, &attribute, &callbacks->extra_state, &ierror);
    return ierror;
}

int call_query_fn(void *state, MPI_Status *status)
{
    struct callbacks *callbacks = state;
    query_procedure *procedure = callbacks->procedures[0];
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(&callbacks->extra_state, status, &ierror);
    return ierror;
}

int call_free_fn(void *state)
{
    struct callbacks *callbacks = state;
    free_procedure *procedure = callbacks->procedures[1];
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(&callbacks->extra_state, &ierror);
    free(callbacks);
    return ierror;
}

int call_cancel_fn(void *state, int complete)
{
    struct callbacks *callbacks = state;
    cancel_procedure *procedure = callbacks->procedures[2];
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(&callbacks->extra_state, &complete, &ierror);
    return ierror;
}

static int call_conversion(int which, void *user, MPI_Datatype datatype, int count, void *file,
                           MPI_Offset position, struct callbacks *callbacks)
{
    conversion_procedure *procedure = callbacks->procedures[which];
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(user, &datatype, &count, file, &position, &callbacks->extra_state, &ierror);
    return ierror;
}

int call_read_conversion_fn(void *user, MPI_Datatype datatype, int count, void *file,
                            MPI_Offset position, void *state)
{
    return call_conversion(0, user, datatype, count, file, position, state);
}

int call_write_conversion_fn(void *user, MPI_Datatype datatype, int count, void *file,
                             MPI_Offset position, void *state)
{
    return call_conversion(1, user, datatype, count, file, position, state);
}

int call_extent_fn(MPI_Datatype datatype, MPI_Aint *extent, void *state)
{
    struct callbacks *callbacks = state;
    extent_procedure *procedure = callbacks->procedures[2];
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(&datatype, extent, &callbacks->extra_state, &ierror);
    return ierror;
}
