/* A library with BYTES of static thread-local storage, as jemalloc has. It calls itself NAME. */
static __thread __attribute__((tls_model("initial-exec"))) volatile char storage[BYTES];

const char *library_name(void)
{
    storage[BYTES - 1] = 1;
    return NAME;
}
