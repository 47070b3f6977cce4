/* What MPI-IO asks of NFS and Lustre. The program plays both, by replacing calls of the C library. */
#define _GNU_SOURCE
#include "../bindings/check.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { NFS = 0x6969, LUSTRE = 0x0bd00bd0, KIB = 1024 };

struct layout {
    uint32_t magic, pattern;
    uint64_t object[2];
    uint32_t stripe_size;
    uint16_t stripe_count, first_target;
};

static long played;
static int has_locks = 1, is_delayed, writes, locked_writes, unaligned_writes, locked_reads;
static struct flock held = {.l_type = F_UNLCK};
static struct layout stripes;

static int play(long result, struct statfs64 *about) {
    about->f_type = played ? played : about->f_type;
    return result;
}

int statfs64(const char *path, struct statfs64 *about) {
    return play(syscall(SYS_statfs, path, about), about);
}

int fstatfs64(int file, struct statfs64 *about) {
    return play(syscall(SYS_fstatfs, file, about), about);
}

#define ONLY_EXTRA(last) ({ va_list list; va_start(list, last); void *it = va_arg(list, void *); va_end(list); it; })

int open64(const char *path, int flags, ...) {
    if (strstr(path, "scratch"))
        is_delayed = (flags & O_NOCTTY) && (flags & O_ASYNC);
    return syscall(SYS_openat, AT_FDCWD, path, flags, ONLY_EXTRA(flags));
}

int fcntl(int file, int command, ...) {
    struct flock *lock = ONLY_EXTRA(command);
    if (command == F_OFD_SETLKW && !has_locks)
        return errno = ENOLCK, -1;
    if (command == F_OFD_SETLKW)
        held = *lock;
    return syscall(SYS_fcntl, file, command, lock);
}

ssize_t pwrite64(int file, const void *data, size_t len, off64_t at) {
    /* Eight bytes are the shared pointer, in its own file. */
    if (len == 8)
        return syscall(SYS_pwrite64, file, data, len, at);
    writes++;
    locked_writes += held.l_type == F_WRLCK && held.l_start <= at && at + len <= held.l_start + held.l_len;
    unaligned_writes += stripes.stripe_size && at % stripes.stripe_size;
    return syscall(SYS_pwrite64, file, data, len, at);
}

ssize_t pread64(int file, void *data, size_t len, off64_t at) {
    locked_reads += held.l_type == F_RDLCK;
    return syscall(SYS_pread64, file, data, len, at);
}

int ioctl(int file, unsigned long request, ...) {
    struct layout *layout = ONLY_EXTRA(request);
    if (request != _IOW('f', 154, long) && request != _IOW('f', 155, long))
        return syscall(SYS_ioctl, file, request, layout);
    CHECK(played == LUSTRE && layout->magic == 0x0bd10bd0);
    if (request == _IOW('f', 155, long))
        return *layout = stripes, 0;
    if (stripes.magic)
        return errno = EEXIST, -1;
    CHECK(is_delayed && layout->first_target == 0xffff);
    return stripes = *layout, 0;
}

static MPI_File open_striped(const char *name, const char *factor) {
    MPI_File file;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "striping_factor", factor);
    MPI_Info_set(info, "striping_unit", "100000");
    MPI_Info_set(info, "cb_buffer_size", "40000");
    CHECK(MPI_File_open(WORLD, name, MPI_MODE_RDWR | MPI_MODE_CREATE, info, &file) == MPI_SUCCESS);
    MPI_Info_free(&info);
    writes = locked_writes = unaligned_writes = locked_reads = 0;
    return file;
}

static int hint(MPI_File file, const char *key) {
    MPI_Info info;
    char value[32] = "0";
    int found;
    MPI_File_get_info(file, &info);
    MPI_Info_get_string(info, key, &(int){sizeof value}, value, &found);
    MPI_Info_free(&info);
    return atoi(value);
}

/* The ranks fill 512 KiB with alternate integers, and check them. */
static void write_together(MPI_File file) {
    enum { COUNT = 64 * KIB };
    static int values[2 * COUNT];
    MPI_Datatype filetype = resized(MPI_INT, 2 * sizeof(int));
    MPI_File_set_view(file, rank * sizeof(int), MPI_INT, filetype, "native", MPI_INFO_NULL);
    for (int i = 0; i < COUNT; i++)
        values[i] = 2 * i + rank;
    CHECK(MPI_File_write_all(file, values, COUNT, MPI_INT, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_read(file, values, 2 * COUNT, MPI_INT, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2 * COUNT; i++)
        CHECK(values[i] == i);
    MPI_Type_free(&filetype);
}

static void check_locking(long file_system, const char *name, int locks) {
    played = file_system;
    MPI_File file = open_striped(name, "1");
    CHECK(MPI_File_write_at(file, 10 + rank, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    write_together(file);
    CHECK(writes > 1 && locked_writes == (locks ? writes : 0) && held.l_type == F_UNLCK);
    CHECK(locked_reads == locks && hint(file, "striping_factor") == 0);
    MPI_File_close(&file);
}

static void missing_lock_service(void) {
    played = NFS;
    MPI_File file = open_striped("scratch", "1");
    has_locks = 0;
    int code = MPI_File_write_at(file, rank, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE);
    has_locks = 1;
    CHECK(writes == 0 && strstr(message_of(code), "ufs:"));
    MPI_File_close(&file);
}

/* The second open finds the file's stripes set, and keeps them. */
static void striping(void) {
    played = LUSTRE;
    for (int again = 0; again < 2; again++) {
        MPI_File file = open_striped("scratch", again ? "7" : "3");
        CHECK(hint(file, "striping_factor") == 3 && hint(file, "striping_unit") == 128 * KIB);
        CHECK(is_delayed == (rank == 0 && !again));
        stripes.stripe_size = 128 * KIB;
        write_together(file);
        CHECK(writes == 2 && unaligned_writes == 0 && locked_writes == 0);
        MPI_File_close(&file);
    }
}

int main(void) {
    enum { UNKNOWN = 1 };
    begin(MPI_THREAD_MULTIPLE);
    CHECK(ranks == 2);
    check_locking(NFS, "scratch", 1);
    check_locking(NFS, "ufs:scratch", 0);
    check_locking(UNKNOWN, "scratch", 0);
    check_locking(UNKNOWN, "nfs:scratch", 1);
    missing_lock_service();
    striping();
    CHECK(rank != 0 || unlink("scratch") == 0);
    return finish();
}
