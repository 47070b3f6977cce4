/* Preloaded, this says which process a rank declares to Yama, also where the kernel has no Yama. */
#include <linux/prctl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int prctl(int option, unsigned long a, unsigned long b, unsigned long c, unsigned long d)
{
    if (option == PR_SET_PTRACER)
        fprintf(stderr, "ptracer %lu\n", a);
    return syscall(SYS_prctl, option, a, b, c, d);
}
