/* What the generated wrappers use to turn Fortran's arguments into C's and back. */
#include "mpi.h"

/* Makes `name` a second name of the wrapper p`name`, which a profiler may replace. */
#define PROFILED(name) extern __typeof__(p##name) name __attribute__((weak, alias("p" #name)))

/* MPI_CONVERSION_FN_NULL, which is known by its address. */
void mpi_conversion_fn_null_(void);

#pragma GCC visibility push(hidden)

/* Stores `code` unless the optional `ierror` is absent, and tells whether the call failed.
   MPI_ERR_IN_STATUS does not count, since its results are valid. */
int report(int code, MPI_Fint *ierror);

/* The C constant for a Fortran one such as MPI_IN_PLACE; any other address stays as it is. */
void *c_address(void *address);

void count_from_one(MPI_Fint *indices, int count);

/* Strings. Each OWNED variable is freed at the end of its scope. */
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
#define LONGEST_TEXT MPI_MAX_LIBRARY_VERSION_STRING
#define UNWRITTEN '\1'
void fortran_string(char *text, size_t length, const char *source);

/* Attributes */
int c_keyval(MPI_Fint keyval);
/* The address of a copy of `value`: what C sees of an attribute that Fortran sets. */
void *c_attribute(MPI_Fint keyval, MPI_Aint value);
MPI_Aint fortran_attribute(MPI_Fint keyval, void *value);

/* C is given the call_ functions, and as their extra state the Fortran procedures to call. */
struct callbacks {
    MPI_Aint extra_state;
    void *procedures[3];
};
void *keep_callbacks(struct callbacks callbacks);
MPI_Comm_copy_attr_function call_copy_fn;
MPI_Comm_delete_attr_function call_delete_fn;
MPI_Grequest_query_function call_query_fn;
MPI_Grequest_free_function call_free_fn;
MPI_Grequest_cancel_function call_cancel_fn;
MPI_Datarep_conversion_function call_read_conversion_fn, call_write_conversion_fn;
MPI_Datarep_extent_function call_extent_fn;

#pragma GCC visibility pop
