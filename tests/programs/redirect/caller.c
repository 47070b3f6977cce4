/* Calls library.c, and says whether the next call would go there directly, not through the loader. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

const char *library_name(void);

static int is_bound(void *function)
{
    void **slots = NULL;
    size_t count = 0;
    for (ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag != DT_NULL; entry++) {
        /* The loader keeps the first three. */
        if (entry->d_tag == DT_PLTGOT)
            slots = (void **)entry->d_un.d_ptr + 3;
        if (entry->d_tag == DT_PLTRELSZ)
            count = entry->d_un.d_val / sizeof(ElfW(Rela));
    }
    while (count--)
        if (slots[count] == function)
            return 1;
    return 0;
}

int main(int argc, char **argv)
{
    const char *name = library_name();
    int direct = is_bound(dlsym(RTLD_DEFAULT, "library_name"));
    printf("%s, called %s, with %s\n", name, direct ? "directly" : "slowly", argv[argc - 1]);
    return getenv("GLIBC_TUNABLES") != NULL;
}
