/* The library for LD_AUDIT that makes a process load Trunkline's MPI libraries in place of any
 * others: see rtld-audit(7). Preloading cannot do that, since the ABIs' symbols clash and nobody
 * knows which ABI a script will come to need. The loader holds its lock during every call. */
#include "system.h"

#define OWN_FILE "trunkline/redirect.so"
/* Makes the loader go on to the next folder. After NULL, it may give up. */
#define NO_FILE ""

enum { PATH_SIZE = 2 * (NAME_MAX + 1) + sizeof OWN_FILE };

/* Trunkline's `lib/`, with the slash. */
static char folder[NAME_MAX + 1];
/* The latest answer to the loader. */
static char answer[PATH_SIZE];
/* The process describes another MPI from the inside, and works with no other. */
static bool is_exempt;
/* The loader is that of glibc 2.34 or earlier, without a vendor's later changes to auditing. */
static bool is_old;
/* The soname of the first C library that was loaded. */
static const char *abi;

/* A library that replaces a candidate of a search keeps the candidate's path as its name, in which
 * Trunkline would look for its plugins and a debugger for symbols. So it is renamed while loaded. */
static struct {
    bool is_due;
    struct link_map *object;
    char *given, path[PATH_SIZE];
} renaming;

/* Finds `folder` in the value of LD_AUDIT, where the loader ignores entries of 255 bytes or more. */
static void find_folder(const char *list)
{
    size_t length = 0;
    for (; *list; list++) {
        const char *rest = after(list, OWN_FILE);
        if (rest && (!*rest || *rest == ':') && length < NAME_MAX) {
            folder[length] = 0;
            return;
        }
        if (length < NAME_MAX)
            folder[length++] = *list;
        if (*list == ':')
            length = 0;
    }
    folder[0] = 0;
}

__attribute__((constructor)) static void start(int count, char **arguments, char **environment)
{
    for (char **variable = environment; *variable; variable++)
        if (after(*variable, "LD_AUDIT="))
            find_folder(after(*variable, "LD_AUDIT="));
    const char *program = count ? file_name(arguments[0]) : "";
    /* The build takes the names from mpirun's exempt_tools.txt. */
    static const char *const tools[] = {EXEMPT_TOOLS};
    for (size_t i = 0; i < sizeof tools / sizeof *tools; i++)
        is_exempt |= after(program, tools[i]) != NULL;
    tls_start(arguments, environment);
}

/* Trunkline's file for a library's name, or NULL. Only the major version counts, and not the hash
 * that a wheel adds to a library that it bundles: libmpi-0123abcd.so.40.30.4 is libmpi.so.40. */
static const char *provided(const char *name)
{
    const char *suffix = find(name, ".so."), *end = suffix;
    if (!suffix || file_name(name) != name)
        return NULL;
    for (end += 4; is_digit(*end); end++) {}
    if (end - name > NAME_MAX)
        return NULL;
    const char *hash = suffix - name > 9 && suffix[-9] == '-' ? suffix - 9 : suffix;
    char *out = append(answer, folder);
    for (const char *in = name; in < end; in++)
        if (in < hash || in >= suffix)
            *out++ = *in;
    *out = 0;
    return exists(answer) ? answer : NULL;
}

/* Trunkline's counterpart of a file. Only its soname tells which ABI a `libmpi.so` has. */
static const char *counterpart(const char *path)
{
    char soname[NAME_MAX + 1];
    return read_soname(path, soname) ? provided(soname) : NULL;
}

static const char *replace_request(const char *request)
{
    if (file_name(request) != request)
        return counterpart(request);
    return provided(abi && equal(request, "libmpi.so") ? abi : request);
}

static const char *replace_candidate(const char *path, unsigned stage)
{
    /* mpi4py asks for this. The machine's own tells which ABI its other packages have. */
    bool is_any_abi = equal(file_name(path), "libmpi.so");
    if (is_any_abi && stage == LA_SER_LIBPATH && after(path, folder) == file_name(path))
        return NO_FILE;
    const char *ours = counterpart(path);
    if (!ours && is_any_abi && (stage == LA_SER_DEFAULT || exists(path)))
        ours = provided("libmpi.so.12");
    renaming.is_due = ours && !renaming.object;
    return ours;
}

unsigned la_version(unsigned version)
{
    is_old = version < 2;
#ifdef __aarch64__
    /* That loader's tracing overwrites registers that hold arguments. */
    if (is_old) {
        restart_unaudited();
        return 0;
    }
#endif
    /* What is used here is the same in all versions. */
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

/* Called with what was asked for, and then with each path at which the loader looks for that. */
char *la_objsearch(const char *path, uintptr_t *cookie, unsigned stage)
{
    (void)cookie;
    const char *name = file_name(path), *ours = NULL;
    renaming.is_due = false;
    if (!*folder)
        return (char *)path;
    if (after(name, "libopen-")) {
        /* Open MPI's own tools, such as its mpicc, need the real ones, so stand-ins come last. */
        if (stage == LA_SER_DEFAULT && !exists(path))
            ours = provided(name);
        else if (stage == LA_SER_LIBPATH && after(path, folder) == name)
            ours = NO_FILE;
    } else if (after(name, "libmpi")) {
        if (is_exempt)
            ours = after(path, folder) == name ? NO_FILE : NULL;
        else
            ours = stage == LA_SER_ORIG ? replace_request(path) : replace_candidate(path, stage);
    }
    return (char *)(ours ? ours : path);
}

static void note_abi(const char *name)
{
    static const char warning[] =
        "trunkline: this process has loaded both libmpi.so.12 and libmpi.so.40, whose handles "
        "differ; use libraries that were built for one MPI, and name its library in "
        "MPI4PY_LIBMPI if mpi4py chose the other\n";
    const char *loaded = NULL;
    if (equal(name, "libmpi.so.12") || equal(name, "libmpich.so.12"))
        loaded = "libmpi.so.12";
    else if (equal(name, "libmpi.so.40"))
        loaded = "libmpi.so.40";
    if (!abi)
        abi = loaded;
    else if (loaded && !equal(abi, loaded))
        system_call(SYS_write, STDERR_FILENO, (long)warning, sizeof warning - 1, 0);
}

unsigned la_objopen(struct link_map *object, Lmid_t namespace, uintptr_t *cookie)
{
    (void)cookie;
    if (renaming.is_due) {
        renaming.is_due = false;
        renaming.object = object;
        renaming.given = object->l_name;
        append(renaming.path, answer);
        object->l_name = renaming.path;
    }
    if (namespace == LM_ID_BASE) {
        tls_count(object, !is_old);
        if (*folder && after(object->l_name, folder))
            note_abi(file_name(object->l_name));
    }
    /* See binding.c. A later loader binds calls as usual if nothing is asked for. */
    return is_old ? LA_FLG_BINDFROM | LA_FLG_BINDTO : 0;
}

unsigned la_objclose(uintptr_t *cookie)
{
    /* The loader is about to free the name. */
    if (renaming.object && *cookie == (uintptr_t)renaming.object) {
        renaming.object->l_name = renaming.given;
        renaming.object = NULL;
    }
    return 0;
}

void la_activity(uintptr_t *cookie, unsigned activity)
{
    (void)cookie;
    /* The program's code runs next. */
    if (activity == LA_ACT_CONSISTENT)
        tls_stop();
}
