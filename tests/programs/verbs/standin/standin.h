/* A stand-in libibverbs for tests: it presents described adapters, carries data between real
 * processes, refuses what the manuals forbid, injects faults and counts. It is never installed.
 * Rust tests use `trunkline_tests::Fabric`. From a shell:
 *
 *   tests/programs/verbs/standin/build /tmp/standin
 *   printf 'host *\nadapter mlx5_0\nport\n' >/tmp/description
 *   eval "$(/tmp/standin/standin create /tmp/fabric /tmp/description)"
 *   STANDIN_RANKS_PER_HOST=1 mpirun -n 2 --mca btl self,openib ./app
 *   /tmp/standin/standin counters host0; cat /tmp/fabric/violations
 *
 * VARIABLES. `create` prints the first three; other hosts need them too.
 *   LD_LIBRARY_PATH, SYSFS_PATH, STANDIN_FABRIC
 *   STANDIN_HOST             the process's host, instead of its host name
 *   STANDIN_RANKS_PER_HOST   puts rank R on "host<R / this>" instead
 *
 * DESCRIPTION. A host takes the first `host` line that matches its name, with the adapters and
 * ports below it. `#` starts a comment, and `;` ends a line. state.h lists every KEY and default.
 *   noise seed=7 drop=10 scramble=50
 *   host host0 node*
 *   adapter mlx5_0 max_qp=64 atomic_cap=none odp=1 local_cpulist=0-3
 *   port speed=EDR width=4 mtu=2048 pkeys=0x7fff,0x8012 fabric=1 subnet=2
 *   port link=roce gids=v1:link,-,v2:ipv4,v2:ipv6 lossless=106
 *
 * COMMANDS, for `standin` and standin_control(). A TARGET is HOST, HOST/ADAPTER or
 * HOST/ADAPTER:PORT, in which `*` matches anything.
 *   cut TARGET, mend TARGET   the ports silently drop everything, or stop doing so
 *   down TARGET, up TARGET    the ports change their state, with events
 *   lid TARGET                the ports get new LIDs, with events
 *   pkeys TARGET LIST         the ports get a new partition table, with events
 *   gids TARGET LIST          or a new GID table, which ends the paths that they have found
 *   sweep TARGET              the ports get all the events of a new subnet manager, and no change
 *   fatal TARGET              the adapters fail for good
 *   break TARGET rc|ud        one queue pair that is ready to send enters the error state
 *   fail TARGET VERB N [M]    the Nth call from now of VERB on the adapter fails, M times in a row
 *   noise KEY=VALUE...        changes the noise
 *   counters TARGET           prints the counters that state.h lists
 *
 * A VIOLATION of the rules is a line on standard error and in the fabric's file `violations`.
 *
 * LIMITS. The poster carries a request out. One that has to wait goes on when its process next
 * polls a completion queue or reads a channel, and the channel's descriptor becomes readable for
 * that. A region names addresses and pins no pages, so a stale registration goes unnoticed. A
 * process that is stopped in the middle of a request holds up others with the same target.
 */
#pragma once

/* A counter of the calling process, over all adapters. An unknown name aborts. */
long standin_counter(const char *name);

/* Runs one of the commands. A wrong one ends the process. */
void standin_control(const char *command);

/* How many violations this process has recorded, and the text of the last. */
long standin_violations(const char **last);
