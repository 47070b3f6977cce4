/* Counts for an adapter or a port, and for this process. */
#include "standin.h"
#include "state.h"

#define AS_NAME(name) #name,
#define AS_PEAK_NAME(name) "peak_" #name,
const char *const counter_names[COUNTERS] = {
    GAUGES(AS_NAME) GAUGES(AS_PEAK_NAME) ADAPTER_TOTALS(AS_NAME) PORT_TOTALS(AS_NAME) IN_USE(AS_NAME)
};

static _Atomic long own[COUNTERS];

void count(Adapter *adapter, Counter counter, long amount)
{
    adapter->counters[counter] += amount;
    own[counter] += amount;
}

void count_at(Port *port, Counter counter, long amount)
{
    port->counters[counter] += amount;
    own[counter] += amount;
}

void note_in_use(Port *port, Counter counter, long value)
{
    port->counters[counter] = own[counter] = value;
}

static bool move_within(_Atomic long *counters, Counter gauge, long amount, long limit)
{
    long level = counters[gauge];
    do {
        if (level + amount > limit)
            return false;
    } while (!atomic_compare_exchange_weak(&counters[gauge], &level, level + amount));
    _Atomic long *peak = &counters[gauge + GAUGE_COUNT];
    for (long seen = *peak; seen < level + amount;)
        if (atomic_compare_exchange_weak(peak, &seen, level + amount))
            break;
    return true;
}

static bool move_all(Endpoint *endpoint, Counter gauge, long amount, long limit)
{
    if (!move_within(adapter_of(endpoint)->counters, gauge, amount, limit))
        return false;
    endpoint->held[gauge] += amount;
    return move_within(own, gauge, amount, INT64_MAX);
}

void move_gauge(Endpoint *endpoint, Counter gauge, long amount)
{
    move_all(endpoint, gauge, amount, INT64_MAX);
}

bool take_within(Endpoint *endpoint, Counter gauge, long limit, const char *limit_name)
{
    if (move_all(endpoint, gauge, 1, limit))
        return true;
    Adapter *adapter = adapter_of(endpoint);
    retire_the_dead(adapter);
    if (move_all(endpoint, gauge, 1, limit))
        return true;
    violation(ENOMEM, "%s of %s/%s is %ld, and all are in use", limit_name, adapter->host,
              adapter->name, limit);
    return false;
}

long own_counter(Counter counter)
{
    return own[counter];
}

EXPORTED long standin_counter(const char *name)
{
    for (int counter = 0; counter < COUNTERS; counter++)
        if (!strcmp(name, counter_names[counter]))
            return own[counter];
    die("there is no counter `%s`; state.h lists them", name);
}
