/* The program `standin`: makes a fabric, or runs one of the commands that standin.h lists. */
#include "standin.h"
#include "state.h"
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>

static void create(const char *name, const char *description)
{
    char *text = NULL, folder[PATH_MAX], program[PATH_MAX], *state;
    FILE *file = fopen(description, "r");
    if (!file || getdelim(&text, &(size_t){0}, 0, file) < 0)
        die("%s is missing or empty", description);
    write_file(name, "description", "%s", text);
    write_file(name, "violations", "%s", "");
    write_file(name, "sys/class/infiniband/standin", "%s", "");
    if (!realpath(name, folder) || !realpath("/proc/self/exe", program) ||
        asprintf(&state, "%s/state", folder) < 0)
        die("cannot find %s: %m", name);
    int fd = open(state, O_RDWR | O_CREAT | O_TRUNC, 0666);
    if (fd < 0 || ftruncate(fd, sizeof(Fabric)))
        die("cannot make %s: %m", state);
    setenv("STANDIN_FABRIC", folder, 1);
    attach();
    init_lock(&fabric->lock);
    add_named_hosts();
    printf("export LD_LIBRARY_PATH='%s' SYSFS_PATH='%s/sys' STANDIN_FABRIC='%s'\n", dirname(program),
           folder, folder);
}

int main(int count, char **words)
{
    char command[1024] = "";
    if (count == 4 && !strcmp(words[1], "create"))
        return create(words[2], words[3]), 0;
    for (int index = 1; index < count; index++)
        snprintf(strchr(command, 0), sizeof command - strlen(command), "%s%s", index > 1 ? " " : "",
                 words[index]);
    standin_control(command);
}
