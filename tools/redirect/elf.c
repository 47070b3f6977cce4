/* Reading a loaded object, and a shared library's file, which may be missing or hold anything. */
#include "system.h"

enum { MOST_SEGMENTS = 32 };

struct file {
    long fd;
    int count;
    ElfW(Phdr) segments[MOST_SEGMENTS];
};

size_t dynamic_value(const struct link_map *object, long tag)
{
    for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

const void *dynamic_table(const struct link_map *object, long tag)
{
    size_t address = dynamic_value(object, tag);
    /* The loader has made the address absolute, unless the section is read-only. */
    return (void *)(address < object->l_addr ? address + object->l_addr : address);
}

static bool read_at(const struct file *file, void *buffer, size_t size, size_t offset)
{
    return system_call(SYS_pread64, file->fd, (long)buffer, size, offset) == (long)size;
}

/* A file that is no library of this machine's class has no segments. */
static void open_file(struct file *file, const char *path)
{
    ElfW(Ehdr) header;
    file->count = 0;
    file->fd = system_call(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC, 0);
    if (file->fd >= 0 && read_at(file, &header, sizeof header, 0)
        && after((char *)header.e_ident, ELFMAG) && header.e_ident[EI_CLASS] == ELFCLASS64
        && header.e_phnum <= MOST_SEGMENTS
        && read_at(file, file->segments, header.e_phnum * sizeof(ElfW(Phdr)), header.e_phoff))
        file->count = header.e_phnum;
}

static void close_file(const struct file *file)
{
    if (file->fd >= 0)
        system_call(SYS_close, file->fd, 0, 0, 0);
}

static const ElfW(Phdr) *segment(const struct file *file, unsigned type)
{
    for (int i = 0; i < file->count; i++)
        if (file->segments[i].p_type == type)
            return &file->segments[i];
    return NULL;
}

/* The address of the soname, or 0. */
static size_t soname_address(const struct file *file)
{
    const ElfW(Phdr) *dynamic = segment(file, PT_DYNAMIC);
    size_t strings = 0, name = 0;
    ElfW(Dyn) entry;
    for (size_t at = 0; dynamic && at < dynamic->p_filesz; at += sizeof entry) {
        if (!read_at(file, &entry, sizeof entry, dynamic->p_offset + at) || entry.d_tag == DT_NULL)
            break;
        if (entry.d_tag == DT_STRTAB)
            strings = entry.d_un.d_ptr;
        if (entry.d_tag == DT_SONAME)
            name = entry.d_un.d_val;
    }
    return strings && name ? strings + name : 0;
}

bool read_soname(const char *path, char soname[NAME_MAX + 1])
{
    struct file file;
    open_file(&file, path);
    size_t address = soname_address(&file);
    long length = 0;
    for (int i = 0; address && i < file.count; i++) {
        const ElfW(Phdr) *part = &file.segments[i];
        size_t within = address - part->p_vaddr;
        if (part->p_type == PT_LOAD && within < part->p_filesz)
            length = system_call(SYS_pread64, file.fd, (long)soname, NAME_MAX,
                                 part->p_offset + within);
    }
    close_file(&file);
    if (length > 0)
        soname[length] = 0;
    return length > 0;
}

/* With room to align it. */
size_t read_tls_size(const char *path)
{
    struct file file;
    open_file(&file, path);
    const ElfW(Phdr) *tls = segment(&file, PT_TLS);
    close_file(&file);
    return tls ? tls->p_memsz + tls->p_align : 0;
}
