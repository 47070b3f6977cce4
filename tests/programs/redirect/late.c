/* Opens the libraries that it is given, as an interpreter would, and says which files it got. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        struct link_map *object;
        void *library = dlopen(argv[i], RTLD_LAZY);
        puts(library && !dlinfo(library, RTLD_DI_LINKMAP, &object) ? object->l_name : "none");
    }
    return 0;
}
