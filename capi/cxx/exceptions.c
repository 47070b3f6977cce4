/* MPI::ERRORS_THROW_EXCEPTIONS, and the exception that it throws. */

#ifdef FOR_OPEN_MPI

/* Open MPI's methods ignore what C returns, so the handler itself throws. */
#define CHECKED(call) call

typedef struct {
    int code;
    char *string;
    int error_class;
    /* No member of the class: it saves the thrown object a destructor. */
    char text[MPI_MAX_ERROR_STRING];
} Exception;

int mpi_errno __asm__("_ZN3MPI9mpi_errnoE");

static void describe(Exception *exception)
{
    int length;
    mpi_errno = exception->code;
    exception->string = exception->text;
    PMPI_Error_class(exception->code, &exception->error_class);
    PMPI_Error_string(exception->code, exception->text, &length);
}

#else

typedef struct {
    const void *vptr;
    int code;
    char text[MPI_MAX_ERROR_STRING];
} Exception;

static void describe(Exception *exception) { exception->vptr = VPTR_Exception; }

#endif

static void throw_exception(int code)
{
    require_runtime();
    Exception *exception = __cxa_allocate_exception(sizeof *exception);
    *exception = (Exception){.code = code};
    describe(exception);
    __cxa_throw(exception, (void *)TYPE_Exception, NULL);
}

#ifdef FOR_OPEN_MPI

static void on_error(MPI_Comm *comm, int *code, ...) { throw_exception(*code); }

#else

/* Under MPICH a C call only returns its error, and the method that made it then throws. */
static __thread int unthrown;

static void on_error(MPI_Comm *comm, int *code, ...) { unthrown = *code; }

static void throw_if_raised(void)
{
    int code = unthrown;
    unthrown = MPI_SUCCESS;
    if (code != MPI_SUCCESS)
        throw_exception(code);
}

#define CHECKED(call) (unthrown = MPI_SUCCESS, call, throw_if_raised())

#endif

Object errors_throw __asm__("_ZN3MPI23ERRORS_THROW_EXCEPTIONSE") = {VPTR_Errhandler};

__attribute__((constructor)) static void create_throwing_handler(void)
{
    PMPI_Comm_create_errhandler(on_error, &errors_throw.errhandler);
}
