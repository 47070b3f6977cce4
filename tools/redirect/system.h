/* What the audit library needs of a C library. It links none, because the loader would load and
 * relocate a second one in every process. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)

/* Returns a negative error number on failure. */
static inline long system_call(long number, long a, long b, long c, long d)
{
#if defined __x86_64__
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
#elif defined __aarch64__
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
                  x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#endif
}

static inline bool exists(const char *path)
{
    return system_call(SYS_faccessat, AT_FDCWD, (long)path, F_OK, 0) == 0;
}

/* What follows `start` in `text`, or NULL if it starts otherwise. */
static inline const char *after(const char *text, const char *start)
{
    for (; *start; text++, start++)
        if (*text != *start)
            return NULL;
    return text;
}

static inline bool equal(const char *a, const char *b)
{
    const char *rest = after(a, b);
    return rest && !*rest;
}

/* Where `part` first is in `text`, or NULL. */
static inline const char *find(const char *text, const char *part)
{
    for (; *text; text++)
        if (after(text, part))
            return text;
    return NULL;
}

static inline const char *file_name(const char *path)
{
    const char *name = path;
    while (*path)
        if (*path++ == '/')
            name = path;
    return name;
}

/* Copies `text` and returns the end of the copy. */
static inline char *append(char *end, const char *text)
{
    while ((*end = *text++))
        end++;
    return end;
}

static inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* elf.c */
size_t dynamic_value(const struct link_map *object, long tag);
const void *dynamic_table(const struct link_map *object, long tag);
bool read_soname(const char *path, char soname[NAME_MAX + 1]);
size_t read_tls_size(const char *path);

/* tls.c */
void tls_start(char **arguments, char **environment);
void tls_count(const struct link_map *object, bool can_reserve);
void tls_stop(void);
void restart_unaudited(void);

#pragma GCC visibility pop
