/* Turns the description into adapters and ports, for each host when it is first named. */
#include "state.h"
#include <fnmatch.h>
#include <limits.h>

typedef struct {
    const char *name, *words;
    long initial;
    size_t offset;
} Key;

#define AS_ADAPTER_KEY(key, initial, words) {#key, words, initial, offsetof(Adapter, key)},
#define AS_PORT_KEY(key, initial, words) {#key, words, initial, offsetof(Port, key)},
#define AS_NOISE_KEY(key, initial, words) {#key, words, initial, offsetof(Noise, key)},
static const Key adapter_keys[] = {ADAPTER_KEYS(AS_ADAPTER_KEY){0}};
static const Key port_keys[] = {PORT_KEYS(AS_PORT_KEY){0}};
static const Key noise_keys[] = {NOISE_KEYS(AS_NOISE_KEY){0}};

static _Atomic long *field(void *record, const Key *key)
{
    return (_Atomic long *)((char *)record + key->offset);
}

static void set_defaults(void *record, const Key *keys)
{
    for (const Key *key = keys; key->name; key++)
        *field(record, key) = key->initial;
}

static long parse_number(const char *name, const char *text)
{
    char *end;
    long number = strtol(text, &end, 0);
    if (end == text || *end)
        die("%s is `%s`, which is not a number", name, text);
    return number;
}

static long parse_value(const Key *key, const char *text)
{
    if (!*key->words)
        return parse_number(key->name, text);
    char *words = strdupa(key->words);
    for (long value = 0; words; value++)
        if (!strcmp(strsep(&words, " "), text))
            return value;
    die("%s is `%s`, which is none of: %s", key->name, text, key->words);
}

/* The value in `setting`, if its key is `name`. */
static char *value_of(char *setting, const char *name)
{
    size_t length = strlen(name);
    return !strncmp(setting, name, length) && setting[length] == '=' ? setting + length + 1 : NULL;
}

static void set(void *record, const Key *keys, char *setting)
{
    for (const Key *key = keys; key->name; key++)
        if (value_of(setting, key->name)) {
            *field(record, key) = parse_value(key, value_of(setting, key->name));
            return;
        }
    die("`%s` is no KEY=VALUE that state.h lists for its line", setting);
}

void set_noise(char *setting)
{
    set(&fabric->noise, noise_keys, setting);
}

static char *next_word(char **line)
{
    return strtok_r(NULL, " \t", line);
}

/* Each subnet numbers its ports from 1, so separate fabrics have the same LIDs. */
uint16_t unused_lid(const Port *port)
{
    uint16_t highest = 0;
    for (Port *other = fabric->ports + 1; other <= fabric->ports + fabric->port_count; other++)
        if (other->fabric == port->fabric && other->subnet == port->subnet)
            highest = MAX(highest, other->lid);
    return highest + 1;
}

static Gid make_gid(const Port *port, int version, const char *kind)
{
    uint8_t high = (port - fabric->ports) >> 8, low = port - fabric->ports, subnet = port->subnet;
    Gid gid = {{.raw = {0xfe, 0x80, [8] = 0x02, 0x02, 0xc9, 0xff, 0xfe, 0, high, low}}, version};
    if (!strcmp(kind, "ipv4"))
        gid.value = (union ibv_gid){.raw = {[10] = 0xff, 0xff, 10, subnet, high, low}};
    else if (!strcmp(kind, "ipv6"))
        memcpy(gid.value.raw, (uint8_t[8]){0xfd, [7] = subnet}, 8);
    else if (strcmp(kind, "link"))
        die("a GID's kind is `%s`, which is none of: link ipv4 ipv6", kind);
    else if (!version)
        gid.value.raw[7] = subnet;
    return gid;
}

void set_gids(Port *port, char *list)
{
    memset(port->gids, 0, sizeof port->gids);
    for (int index = 0; list; index++) {
        char *entry = strsep(&list, ",");
        if (index == TABLE_SIZE || (strcmp(entry, "-") && fnmatch("v[12]:*", entry, 0)))
            die("gids takes up to %d entries such as v2:ipv4 or -, and not `%s`", TABLE_SIZE, entry);
        if (*entry != '-')
            port->gids[index] = make_gid(port, entry[1] - '0', entry + 3);
    }
}

void set_pkeys(Port *port, char *list)
{
    memset(port->pkeys, 0, sizeof port->pkeys);
    for (int index = 0; list; index++) {
        if (index == TABLE_SIZE)
            die("pkeys takes up to %d entries", TABLE_SIZE);
        port->pkeys[index] = parse_number("a P_Key", strsep(&list, ","));
    }
}

static void add_port(Adapter *adapter, char **line)
{
    if (!adapter)
        die("a `port` line needs an `adapter` line above it");
    Port *port = &fabric->ports[ALLOCATE(port)];
    char *gids = strdupa("v1:link,v2:link,v1:ipv4,v2:ipv4"), *pkeys = strdupa("0xffff");
    set_defaults(port, port_keys);
    for (char *setting; (setting = next_word(line));)
        if (value_of(setting, "gids"))
            gids = value_of(setting, "gids");
        else if (value_of(setting, "pkeys"))
            pkeys = value_of(setting, "pkeys");
        else
            set(port, port_keys, setting);
    if (port->mtu < 256 || port->mtu > 4096 || (port->mtu & (port->mtu - 1)))
        die("mtu is %ld, which is no power of two from 256 to 4096", port->mtu);
    set_pkeys(port, pkeys);
    if (port->link) {
        set_gids(port, gids);
    } else {
        port->gids[0] = make_gid(port, 0, "link");
        port->lid = unused_lid(port);
    }
    if (!adapter->port_count)
        adapter->first_port = port - fabric->ports;
    port->adapter = adapter - fabric->adapters;
    port->number = ++adapter->port_count;
}

static Adapter *add_adapter(const char *host, char **line)
{
    Adapter *adapter = &fabric->adapters[ALLOCATE(adapter)];
    const char *name = next_word(line);
    if (!name || strchr(name, '='))
        die("an `adapter` line starts with the adapter's name");
    snprintf(adapter->host, NAME_SIZE, "%s", host);
    snprintf(adapter->name, NAME_SIZE, "%s", name);
    snprintf(adapter->local_cpulist, NAME_SIZE, "0-%ld", sysconf(_SC_NPROCESSORS_CONF) - 1);
    set_defaults(adapter, adapter_keys);
    for (char *setting; (setting = next_word(line));)
        if (value_of(setting, "local_cpulist"))
            snprintf(adapter->local_cpulist, NAME_SIZE, "%s", value_of(setting, "local_cpulist"));
        else
            set(adapter, adapter_keys, setting);
    if (adapter->max_sge > MOST_SGES)
        die("max_sge is %ld, and may be at most %d", adapter->max_sge, MOST_SGES);
    init_lock(&adapter->atomics);
    adapter->pair_count = adapter->max_qp + 64;
    adapter->first_pair =
        allocate(&fabric->pair_count, adapter->pair_count, LENGTH(fabric->pairs), "pair");
    return adapter;
}

static char *read_description(void)
{
    char path[PATH_MAX], *text = NULL;
    size_t size = 0;
    snprintf(path, sizeof path, "%s/description", fabric_folder);
    FILE *file = fopen(path, "re");
    if (!file || getdelim(&text, &size, 0, file) < 0)
        die("%s is missing or empty", path);
    fclose(file);
    for (char *comment = text; (comment = strchr(comment, '#'));)
        memset(comment, ' ', strcspn(comment, "\n"));
    return text;
}

/* The first word of the next line that has one. `line` is left at the others. */
static char *next_line(char **text, char **line)
{
    char *word = NULL;
    while (!word && *text)
        word = strtok_r(strsep(text, "\n;"), " \t", line);
    return word;
}

void add_host(const char *host)
{
    HOLD(&fabric->lock);
    uint32_t known = fabric->adapter_count;
    for (uint32_t index = 1; index <= known; index++)
        if (!strcmp(fabric->adapters[index].host, host))
            return;
    char *whole = read_description(), *text = whole, *line;
    Adapter *adapter = NULL;
    bool matches = false;
    for (char *kind; (kind = next_line(&text, &line));) {
        if (!strcmp(kind, "host")) {
            if (matches)
                break;
            for (char *pattern; (pattern = next_word(&line));)
                matches |= !fnmatch(pattern, host, 0);
        } else if (matches && !strcmp(kind, "adapter")) {
            adapter = add_adapter(host, &line);
        } else if (matches && !strcmp(kind, "port")) {
            add_port(adapter, &line);
        }
    }
    free(whole);
    while (known < fabric->adapter_count)
        write_sysfs(&fabric->adapters[++known]);
}

void add_named_hosts(void)
{
    char *whole = read_description(), *text = whole, *line;
    set_defaults(&fabric->noise, noise_keys);
    for (char *kind; (kind = next_line(&text, &line));) {
        if (!strcmp(kind, "host")) {
            for (char *host; (host = next_word(&line));)
                if (!strpbrk(host, "*?["))
                    add_host(host);
        } else if (!strcmp(kind, "noise")) {
            for (char *setting; (setting = next_word(&line));)
                set_noise(setting);
        } else if (strcmp(kind, "adapter") && strcmp(kind, "port")) {
            die("a line starts with `%s`, which is none of: noise host adapter port", kind);
        }
    }
    free(whole);
}
