/* The starter's side of the MPIR Process Acquisition Interface, version 1.1: see debugger.rs. */

typedef struct {
    char *host_name;
    char *executable_name;
    int pid;
} MPIR_PROCDESC;

MPIR_PROCDESC *MPIR_proctable;
int MPIR_proctable_size;
volatile int MPIR_being_debugged;
volatile int MPIR_debug_state;
char *MPIR_debug_abort_string;

/* These count by being defined: this process is no rank, and it releases the ranks itself. */
int MPIR_i_am_starter = 1;
int MPIR_partial_attach_ok = 1;

void MPIR_Breakpoint(void)
{
}
