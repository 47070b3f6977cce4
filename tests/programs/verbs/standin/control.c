/* The commands that inject faults and read counters. */
#include "objects.h"
#include "standin.h"
#include <fnmatch.h>

typedef struct {
    Port *ports[LENGTH(fabric->ports)];
    int count;
} Selection;

static Adapter *adapter_at(const Port *port)
{
    return &fabric->adapters[port->adapter];
}

static void select_ports(const char *target, Selection *selection)
{
    char *host = strndupa(target, strcspn(target, "/")), pattern[256], name[256];
    if (!strpbrk(host, "*?["))
        add_host(host);
    snprintf(pattern, sizeof pattern, "%s%s%s", target, strchr(target, '/') ? "" : "/*",
             strchr(target, ':') ? "" : ":*");
    HOLD(&fabric->lock);
    selection->count = 0;
    for (Port *port = fabric->ports + 1; port <= fabric->ports + fabric->port_count; port++) {
        snprintf(name, sizeof name, "%s/%s:%u", adapter_at(port)->host, adapter_at(port)->name,
                 port->number);
        if (!fnmatch(pattern, name, 0))
            selection->ports[selection->count++] = port;
    }
    if (!selection->count)
        die("no port matches `%s`", target);
}

static bool starts_adapter(const Selection *selection, int index)
{
    return !index || selection->ports[index]->adapter != selection->ports[index - 1]->adapter;
}

static void tell_all(const Adapter *adapter, enum ibv_event_type type, uint32_t element)
{
    for (uint32_t index = 1; index <= fabric->endpoint_count; index++) {
        Endpoint *endpoint = &fabric->endpoints[index];
        if (adapter_of(endpoint) == adapter) {
            HOLD(&endpoint->lock);
            raise_event(endpoint, type, element);
        }
    }
}

static void set_state(Port *port, enum ibv_port_state state, enum ibv_event_type event)
{
    if (atomic_exchange(&port->state, state) != state)
        tell_all(adapter_at(port), event, port->number);
}

static void change_lid(Port *port)
{
    if (port->link)
        die("a RoCE port has no LID");
    port->lid = unused_lid(port);
    tell_all(adapter_at(port), IBV_EVENT_LID_CHANGE, port->number);
}

static void change_gids(Port *port, const char *list)
{
    if (!port->link)
        die("an InfiniBand port has one GID");
    set_gids(port, strdupa(list));
    port->gid_changes++;
    write_sysfs(adapter_at(port));
    tell_all(adapter_at(port), IBV_EVENT_GID_CHANGE, port->number);
}

static void change_pkeys(Port *port, const char *list)
{
    set_pkeys(port, strdupa(list));
    tell_all(adapter_at(port), IBV_EVENT_PKEY_CHANGE, port->number);
}

static void sweep(Port *port)
{
    static const enum ibv_event_type events[] = {IBV_EVENT_SM_CHANGE, IBV_EVENT_CLIENT_REREGISTER,
                                                 IBV_EVENT_LID_CHANGE, IBV_EVENT_PKEY_CHANGE,
                                                 IBV_EVENT_GID_CHANGE};
    for (size_t index = 0; index < LENGTH(events); index++)
        tell_all(adapter_at(port), events[index], port->number);
}

static void stop_pair(Pair *pair, bool with_event)
{
    uint32_t index = pair->owner;
    Endpoint *owner = &fabric->endpoints[index];
    if (!index)
        return;
    HOLD(&owner->lock);
    if (pair->owner != index || pair->state == IBV_QPS_RESET || !is_alive(owner))
        return;
    if (with_event)
        raise_event(owner, IBV_EVENT_QP_FATAL, pair->number);
    enter_error_state(owner, pair);
}

/* Reading the other slots would fill the sparse file. */
static uint32_t used_slots(const Adapter *adapter)
{
    return MIN(adapter->pair_count, adapter->next_qp_number + FIRST_QP_NUMBER);
}

static void fail_adapter(Adapter *adapter)
{
    if (atomic_exchange(&adapter->failed, true))
        return;
    tell_all(adapter, IBV_EVENT_DEVICE_FATAL, 0);
    for (uint32_t slot = 0; slot < used_slots(adapter); slot++)
        stop_pair(pair_slot(adapter, slot), false);
}

static void break_one_pair(const Selection *selection, const char *kind)
{
    if (strcmp(kind, "rc") && strcmp(kind, "ud"))
        die("a queue pair is rc or ud, and not `%s`", kind);
    Pair *chosen = NULL;
    long seen = 0;
    for (int index = 0; index < selection->count; index++) {
        const Port *port = selection->ports[index];
        retire_the_dead(adapter_at(port));
        for (uint32_t slot = 0; slot < used_slots(adapter_at(port)); slot++) {
            Pair *pair = pair_slot(adapter_at(port), slot);
            if (pair->owner && !fabric->endpoints[pair->owner].gone && pair->state == IBV_QPS_RTS &&
                pair->port == port - fabric->ports &&
                pair->type == (*kind == 'r' ? IBV_QPT_RC : IBV_QPT_UD) && !random_below(++seen))
                chosen = pair;
        }
    }
    if (chosen)
        stop_pair(chosen, true);
}

static void plan_failure(Adapter *adapter, const char *verb, long nth, long repeats)
{
    static const char verbs[] =
        " ibv_open_device ibv_query_device ibv_query_port ibv_query_gid ibv_query_pkey ibv_alloc_pd"
        " ibv_reg_mr ibv_create_comp_channel ibv_create_cq ibv_resize_cq ibv_poll_cq"
        " ibv_req_notify_cq ibv_create_srq ibv_modify_srq ibv_create_qp ibv_modify_qp ibv_create_ah"
        " ibv_post_send ibv_post_recv ibv_post_srq_recv ";
    char word[NAME_SIZE];
    snprintf(word, sizeof word, " %s ", verb);
    if (!strstr(verbs, word) || nth < 1 || repeats < 1)
        die("`fail` takes numbers from 1, and one of:%s", verbs);
    HOLD(&fabric->lock);
    uint32_t index = 0;
    while (index < adapter->failure_count && adapter->failures[index].countdown > 0)
        index++;
    if (index == TABLE_SIZE)
        die("an adapter holds at most %d planned failures", TABLE_SIZE);
    strcpy(adapter->failures[index].verb, verb);
    adapter->failures[index].repeats = repeats;
    adapter->failures[index].countdown = nth - 1 + repeats;
    adapter->failure_count = MAX(adapter->failure_count, index + 1);
}

static void print_counters(const Selection *selection)
{
    long totals[COUNTERS] = {0};
    for (int index = 0; index < selection->count; index++) {
        const Port *port = selection->ports[index];
        if (starts_adapter(selection, index)) {
            retire_the_dead(adapter_at(port));
            for (int counter = 0; counter < FIRST_OF_PORT; counter++)
                totals[counter] += adapter_at(port)->counters[counter];
        }
        for (int counter = FIRST_OF_PORT; counter < FIRST_IN_USE; counter++)
            totals[counter] += port->counters[counter];
        for (int counter = FIRST_IN_USE; counter < COUNTERS; counter++)
            totals[counter] = MAX(totals[counter], port->counters[counter]);
    }
    for (int counter = 0; counter < COUNTERS; counter++)
        printf("%s %ld\n", counter_names[counter], totals[counter]);
}

EXPORTED void standin_control(const char *command)
{
    char *words[TABLE_SIZE], *rest = strdupa(command);
    int count = 0;
    while (count < TABLE_SIZE && (words[count] = strtok_r(NULL, " ", &rest)))
        count++;
    if (count < 2)
        die("`%s` is no command; standin.h lists them", command);
    attach();
#define IS(name, least, most) (!strcmp(words[0], name) && count >= least && count <= most)
    if (IS("noise", 2, TABLE_SIZE)) {
        for (int index = 1; index < count; index++)
            set_noise(words[index]);
        return;
    }
    Selection selection;
    select_ports(words[1], &selection);
    if (IS("counters", 2, 2))
        return print_counters(&selection);
    if (IS("break", 3, 3))
        return break_one_pair(&selection, words[2]);
    for (int index = 0; index < selection.count; index++) {
        Port *port = selection.ports[index];
        if (IS("cut", 2, 2) || IS("mend", 2, 2))
            port->cut = IS("cut", 2, 2);
        else if (IS("down", 2, 2))
            set_state(port, IBV_PORT_DOWN, IBV_EVENT_PORT_ERR);
        else if (IS("up", 2, 2))
            set_state(port, IBV_PORT_ACTIVE, IBV_EVENT_PORT_ACTIVE);
        else if (IS("lid", 2, 2))
            change_lid(port);
        else if (IS("gids", 3, 3))
            change_gids(port, words[2]);
        else if (IS("pkeys", 3, 3))
            change_pkeys(port, words[2]);
        else if (IS("sweep", 2, 2))
            sweep(port);
        else if (IS("fatal", 2, 2))
            fail_adapter(adapter_at(port));
        else if (!IS("fail", 4, 5))
            die("`%s` is no command; standin.h lists them", command);
        else if (starts_adapter(&selection, index))
            plan_failure(adapter_at(port), words[2], atol(words[3]), count > 4 ? atol(words[4]) : 1);
    }
}
