/* Undoing the one harm that an audit library does to a program.
 *
 * With one, glibc sizes static thread-local storage before it has seen the program's libraries, so
 * those that need much of it, such as jemalloc and the sanitizers, fail to load. Such a program is
 * started again, before any of its code has run, with a tunable that reserves enough, or without
 * this library where glibc may lack the tunable. */
#include "system.h"

#define TUNABLE "glibc.rtld.optional_static_tls="
/* glibc ignores the first tunable, which tells our setting from the user's. */
#define SETTING "GLIBC_TUNABLES=trunkline.restarted=1:" TUNABLE
/* Takes the setting's place afterwards, and is shorter. */
#define RESTARTED "TRUNKLINE_RESTARTED=1"

#if defined __x86_64__
#define STATIC_TLS_RELOCATION R_X86_64_TPOFF64
#elif defined __aarch64__
#define STATIC_TLS_RELOCATION R_AARCH64_TLS_TPREL
#endif

/* glibc reserves some 1,700 bytes, and libraries that are opened later need their share. */
enum { USUAL_ROOM = 768, SLACK = 2048 };
/* A program cannot be restarted inside valgrind, so valgrind itself is, and passes the room on. */
enum { VALGRIND_ROOM = 65536 };

static char **arguments, **environment;
static size_t variables, needed, room = USUAL_ROOM;
static bool is_counting, is_valgrind, program_uses_libraries_tls;

void tls_start(char **given_arguments, char **given_environment)
{
    arguments = given_arguments;
    environment = given_environment;
    is_counting = true;
    const char *program = *arguments ? file_name(*arguments) : "";
    is_valgrind = equal(program, "valgrind") || equal(program, "valgrind.bin");
    for (; environment[variables]; variables++) {
        const char *variable = environment[variables], *digits = after(variable, SETTING);
        if (digits) {
            for (room = 0; is_digit(*digits); digits++)
                room = room * 10 + (*digits - '0');
            /* Children do not need it, and every thread's stack pays for it. The text stays where
             * it is, since programs such as bash write to theirs. */
            if (is_valgrind)
                is_counting = false;
            else
                append(environment[variables], RESTARTED);
        } else if (after(variable, "GLIBC_TUNABLES=") && find(variable, TUNABLE)) {
            is_counting = false;
        } else if (after(variable, "LD_PRELOAD=") && find(variable, "/vgpreload_")) {
            /* The new process would escape valgrind. */
            is_counting = false;
        }
    }
}

void tls_stop(void) { is_counting = false; }

/* Linkers set DF_STATIC_TLS only in libraries. */
static bool has_static_tls_relocation(const struct link_map *program)
{
    const ElfW(Rela) *table = dynamic_table(program, DT_RELA);
    size_t count = dynamic_value(program, DT_RELASZ) / sizeof *table;
    for (size_t i = dynamic_value(program, DT_RELACOUNT); i < count; i++)
        if (ELF64_R_TYPE(table[i].r_info) == STATIC_TLS_RELOCATION)
            return true;
    return false;
}

/* If the loader was run as a command, its own arguments are gone. */
static bool is_loader_the_command(void)
{
    const ElfW(auxv_t) *entry = (void *)&environment[variables + 1];
    while (entry->a_type != AT_NULL && entry->a_type != AT_BASE)
        entry++;
    return !entry->a_un.a_val;
}

/* Adds `setting` to the environment, or else removes LD_AUDIT. Returns only if it fails. */
static void restart(char *setting)
{
    char program[PATH_MAX], *changed[variables + 2], **end = changed;
    long length = system_call(SYS_readlinkat, AT_FDCWD, (long)"/proc/self/exe", (long)program,
                              sizeof program - 1);
    if (length <= 0 || is_loader_the_command())
        return;
    program[length] = 0;
    for (size_t i = 0; i < variables; i++)
        if (!after(environment[i], setting ? RESTARTED : "LD_AUDIT="))
            *end++ = environment[i];
    end[0] = setting;
    end[1] = NULL;
    /* An audit library that the program names itself would be there again. */
    if (setting || end != &changed[variables])
        system_call(SYS_execve, (long)program, (long)arguments, (long)changed, 0);
}

void restart_unaudited(void) { restart(NULL); }

static void restart_with_room(size_t bytes)
{
    char setting[sizeof SETTING + 20], digits[21], *first = &digits[20];
    for (*first = 0; bytes; bytes /= 10)
        *--first = '0' + bytes % 10;
    append(append(setting, SETTING), first);
    restart(setting);
}

void tls_count(const struct link_map *object, bool can_reserve)
{
    if (!is_counting)
        return;
    if (is_valgrind && can_reserve)
        needed = VALGRIND_ROOM;
    else if (!object->l_prev)
        program_uses_libraries_tls = has_static_tls_relocation(object);
    else if (program_uses_libraries_tls || dynamic_value(object, DT_FLAGS) & DF_STATIC_TLS)
        needed += read_tls_size(object->l_name);
    if (needed <= room)
        return;
    if (can_reserve)
        restart_with_room(needed + SLACK);
    else
        restart_unaudited();
    is_counting = false;
}
