/* What the generated wrappers use to turn Fortran's arguments into C's and back. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "mpi.h"
#include "sentinels.h"

/* gfortran's table for a derived type of `size` bytes, with its initial value and its copying. */
#define DERIVED_TYPE(module, name, hash, size)                                                \
    const char module##__def_init_##name[size] = {0};                                         \
    void module##__copy_##name(const void *from, void *to) { __builtin_memcpy(to, from, size); } \
    struct type_table module##__vtab_##name = {hash, size, NULL, module##__def_init_##name,   \
                                               module##__copy_##name}
struct type_table {
    int hash;
    size_t size;
    const void *parent, *initial;
    void (*copy)(const void *from, void *to), (*finalize)(void), (*deallocate)(void);
};

/* In libmpi: see src/cells.rs. */
bool MPIR_Is_fortran_attribute(int keyval, void *attribute);

#pragma GCC visibility push(hidden)

/* Stores `code` unless the optional `ierror` is absent, and tells whether the call failed.
   MPI_ERR_IN_STATUS does not count, since its results are valid. */
static inline bool report(int code, MPI_Fint *ierror)
{
    if (ierror)
        *ierror = code;
    return code != MPI_SUCCESS && code != MPI_ERR_IN_STATUS;
}

/* Zeroed memory; the job ends if there is none. */
void *allocate(size_t count, size_t size);

void count_from_one(MPI_Fint *indices, int count);

/* The default integers of MPI-1's datatypes. Each OWNED variable is freed with its scope. */
#define OWNED_DISPLACEMENTS __attribute__((cleanup(free_displacements))) MPI_Aint *
void free_displacements(MPI_Aint **displacements);
MPI_Aint *c_displacements(const MPI_Fint *displacements, int count);

/* Strings */
#define OWNED_STRING __attribute__((cleanup(free_string))) char *
#define OWNED_LIST __attribute__((cleanup(free_list))) char **
#define OWNED_LISTS __attribute__((cleanup(free_lists))) char ***
void free_string(char **string);
void free_list(char ***list);
void free_lists(char ****lists);

char *c_string(const char *text, size_t length);
/* `count` elements of an array of strings, `step` elements apart. */
char **c_strings(const char *array, size_t length, int step, int count);
/* Likewise, up to the first blank one. */
char **c_arguments(const char *array, size_t length, int step);
char ***c_argument_lists(const char *array, size_t length, int count);

/* Copies `source` to `text` and pads it with blanks, unless it still starts with UNWRITTEN. */
#define LONGEST_TEXT 8192
#define UNWRITTEN '\1'
void fortran_string(char *text, size_t length, const char *source);

/* Attributes */
int c_keyval(MPI_Fint keyval);
/* The address of a copy of `value`: what C sees of an attribute that Fortran sets. */
void *c_attribute(MPI_Fint keyval, MPI_Aint value);
/* The reverse: for a key of the program's, and for any key. */
MPI_Aint fortran_value(MPI_Fint keyval, void *attribute);
MPI_Aint fortran_attribute(MPI_Fint keyval, void *value);

/* C is given the call_ functions, and as their extra state the Fortran procedures to call. */
struct callbacks {
    void *procedures[3];
    MPI_Aint extra_state;
    /* Instead, for a generalised request: the program's own variable, which they may change. */
    MPI_Aint *variable;
    /* Whether the attributes are MPI-1's. */
    bool has_default_integers;
};
void *keep_callbacks(struct callbacks callbacks);
/* Whether `procedure` is MPI_CONVERSION_FN_NULL or its large form. */
bool is_no_conversion(void *procedure);
MPI_Comm_copy_attr_function call_copy_fn;
MPI_Comm_delete_attr_function call_delete_fn;
MPI_Grequest_query_function call_query_fn;
MPI_Grequest_free_function call_free_fn;
MPI_Grequest_cancel_function call_cancel_fn;
MPI_Datarep_conversion_function call_read_conversion_fn, call_write_conversion_fn;
MPI_Datarep_conversion_function_c call_read_conversion_fn_c, call_write_conversion_fn_c;
MPI_Datarep_extent_function call_extent_fn;

/* The operands of mpi_f08's MPI_User_function are TYPE(C_PTR), VALUE. Intel's compilers pass those
   by reference. `create` is C's function, under its ordinary or its profiling name. */
int create_f08_op(int create(MPI_User_function *, int, MPI_Op *), void *procedure, int commute,
                  MPI_Op *op);
int create_f08_op_c(int create(MPI_User_function_c *, int, MPI_Op *), void *procedure, int commute,
                    MPI_Op *op);

#pragma GCC visibility pop
