/* What C++ objects look like from C, by the Itanium C++ ABI. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An object of any class that wraps a handle. A reference to one is a pointer. */
typedef struct {
    const void *vptr;
    union {
        MPI_Comm comm;
        MPI_Datatype datatype;
        MPI_Errhandler errhandler;
        MPI_File file;
        MPI_Group group;
        MPI_Info info;
        MPI_Op op;
        MPI_Request request;
        MPI_Win win;
    };
} Object;

typedef struct {
    const void *vptr;
    MPI_Status status;
} Status;

/* A function that returns an object builds it at an address that the caller passes, which is the
   parameter `Result result` in first place. */
#ifdef __aarch64__
/* The address comes in x8, where C cannot read it, so a stub moves it to a spare register. */
typedef double Result;
#define RETURNS_OBJECT(name)                                                                       \
    __asm__(".pushsection .text\n.balign 4\n.globl " #name "\n.type " #name ", %function\n" #name \
            ":\nhint 34\nfmov d0, x8\nb " #name "_body\n.popsection");                             \
    void name(void);                                                                               \
    Object *BODY_OF(name)
#define BODY_OF(name) name##_body
#else
typedef Object *Result;
#define RETURNS_OBJECT(name) Object *name
#define BODY_OF(name) name
#endif

/* The object to return, whose handle is yet to be set. */
static Object *place(Result result, const void *vptr)
{
    Object *object;
    memcpy(&object, &result, sizeof object);
    object->vptr = vptr;
    return object;
}

/* The C++ runtime is the program's own, since ours could be older than the one that it needs. */
#define FROM_RUNTIME __attribute__((weak))
FROM_RUNTIME void *operator_new(size_t size) __asm__("_Znwm");
FROM_RUNTIME void operator_delete(void *object) __asm__("_ZdlPv");
FROM_RUNTIME void *__cxa_allocate_exception(size_t size);
FROM_RUNTIME _Noreturn void __cxa_throw(void *exception, void *type, void (*destructor)(void *));
FROM_RUNTIME extern const void *const root_class[] __asm__("_ZTVN10__cxxabiv117__class_type_infoE");
FROM_RUNTIME extern const void *const derived_class[] __asm__(
    "_ZTVN10__cxxabiv120__si_class_type_infoE");

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "trunkline: the C++ bindings %s\n", complaint);
        abort();
    }
}

static void require_runtime(void)
{
    require(operator_new && operator_delete && __cxa_allocate_exception && __cxa_throw,
            "were loaded without a C++ runtime; link the program to libstdc++.so.6");
}

/* Zeroed memory for `count` items, which may be negative in a call that will be refused. */
static void *allocate(int count, size_t size)
{
    void *memory = calloc(count > 0 ? count : 1, size);
    require(memory, "are out of memory");
    return memory;
}

static void free_pointee(void *pointer) { free(*(void **)pointer); }

/* An array that lasts until the function returns or an exception leaves it. */
#define TEMPORARY(type, name, count)                                                               \
    __attribute__((cleanup(free_pointee))) type *name = allocate(count, sizeof(type))
