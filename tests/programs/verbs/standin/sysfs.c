/* Writes the files that the kernel shows for an adapter. */
#include "state.h"
#include <limits.h>
#include <stdarg.h>
#include <sys/stat.h>

static const struct {
    const char *name;
    double gigabits;
} lanes[] = {{"SDR", 2.5}, {"DDR", 5},  {"QDR", 10},  {"FDR10", 10}, {"FDR", 14},
             {"EDR", 25},  {"HDR", 50}, {"NDR", 100}, {"XDR", 200}};

void write_file(const char *folder, const char *name, const char *format, ...)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0777);
    }
    FILE *file = fopen(path, "we");
    if (!file)
        die("cannot write %s: %m", path);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

void sysfs_folder(const Adapter *adapter, char *path, size_t size)
{
    if (snprintf(path, size, "%s/sys/hosts/%s/%s", fabric_folder, adapter->host, adapter->name) >=
        (int)size)
        die("the path %s is too long", fabric_folder);
}

void write_sysfs(const Adapter *adapter)
{
    char folder[IBV_SYSFS_PATH_MAX], name[64];
    sysfs_folder(adapter, folder, sizeof folder);
    write_file(folder, "device/local_cpulist", "%s\n", adapter->local_cpulist);
    write_file(folder, "device/numa_node", "%ld\n", adapter->numa_node);
    for (uint32_t number = 1; number <= adapter->port_count; number++) {
        const Port *port = &fabric->ports[adapter->first_port + number - 1];
        snprintf(name, sizeof name, "ports/%u/rate", number);
        write_file(folder, name, "%g Gb/sec (%ldX %s)\n", lanes[port->speed].gigabits * port->width,
                   port->width, lanes[port->speed].name);
        for (int index = 0; index < TABLE_SIZE; index++) {
            int version = port->gids[index].version;
            snprintf(name, sizeof name, "ports/%u/gid_attrs/types/%d", number, index);
            if (port->gids[index].value.global.interface_id)
                write_file(folder, name, version == 2 ? "RoCE v2\n" : "IB/RoCE v1\n");
        }
        snprintf(name, sizeof name, "tc/%u/traffic_class", number);
        if (port->global_tclass >= 0)
            write_file(folder, name, "Global tclass=%ld\n", port->global_tclass);
    }
}
