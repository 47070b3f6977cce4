/* rules CHECK: checks the stand-in libibverbs itself, on the fabric that stand_in.rs describes. */
#include "processes.h"
#include "refusals.h"
#include "semantics.h"

int main(int argc, char **argv)
{
#define NAMED(check) {#check, check}
    const struct {
        const char *name;
        void (*run)(void);
    } checks[] = {
        NAMED(transitions),     NAMED(queue_sizes),    NAMED(keys),       NAMED(mismatches),
        NAMED(lifetimes),       NAMED(limits),         NAMED(operations), NAMED(receiver_not_ready),
        NAMED(silent_paths),    NAMED(datagrams),      NAMED(addresses),  NAMED(faults),
        NAMED(stopped_targets), NAMED(killed_targets), NAMED(atomicity),  NAMED(scrambled_writes),
        NAMED(blocked_thread),
    };
    for (size_t index = 0; index < LENGTH(checks); index++) {
        if (argc == 1) {
            puts(checks[index].name);
        } else if (!strcmp(argv[1], checks[index].name)) {
            checks[index].run();
            CHECK(standin_violations(NULL) == expected_violations);
            printf("%ld\n", expected_violations);
        }
    }
}
