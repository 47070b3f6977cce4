/* Counts the packets that a host in a network namespace sends. Include it after check.h. */

static long packets_sent(void) {
    char line[512];
    long packets = -1;
    FILE *devices = fopen("/proc/self/net/dev", "r");
    while (fgets(line, sizeof line, devices))
        sscanf(line, " eth0: %*d %*d %*d %*d %*d %*d %*d %*d %*d %ld", &packets);
    fclose(devices);
    CHECK(packets >= 0);
    return packets;
}
