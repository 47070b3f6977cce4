/* Loads Fortran modules as Python does, with RTLD_LOCAL, and calls each. */
#include "check.h"

#include <dlfcn.h>

int main(int argc, char **argv)
{
    begin(MPI_THREAD_MULTIPLE);
    for (int i = 1; i < argc; i++) {
        void *module = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
        CHECK(module);
        int (*works)(void) = dlsym(module, "works");
        CHECK(works());
    }
    return finish();
}
