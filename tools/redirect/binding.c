/* Keeping calls between libraries fast under glibc before 2.35.
 *
 * With any audit library, that loader never fills in a PLT's slots, so that it can trace each call,
 * which costs tens of nanoseconds. It does report each function that it looks up, and the slot is
 * filled in here. */
#include "system.h"

#include <sys/mman.h>

enum { PAGE = 4096 };

/* NULL unless exactly one slot has the name: versions of a function share theirs. */
static uintptr_t *find_slot(const struct link_map *caller, const char *name)
{
    const ElfW(Rela) *table = dynamic_table(caller, DT_JMPREL);
    const ElfW(Sym) *symbols = dynamic_table(caller, DT_SYMTAB);
    const char *names = dynamic_table(caller, DT_STRTAB);
    size_t count = dynamic_value(caller, DT_PLTRELSZ) / sizeof *table;
    uintptr_t *slot = NULL;
    for (size_t i = 0; i < count; i++) {
        if (ELF64_R_TYPE(table[i].r_info) != R_X86_64_JUMP_SLOT
            || !equal(names + symbols[ELF64_R_SYM(table[i].r_info)].st_name, name))
            continue;
        if (slot)
            return NULL;
        slot = (uintptr_t *)(caller->l_addr + table[i].r_offset);
    }
    return slot;
}

/* Called only for objects that `la_objopen` asked about, and from any thread. */
uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *caller, uintptr_t *callee,
                       unsigned *flags, const char *name)
{
    (void)index, (void)callee;
    uintptr_t *slot = *flags & LA_SYMB_DLSYM ? NULL : find_slot((void *)*caller, name);
    /* The page stays writable, since another thread may be filling in a slot beside this one. */
    if (slot && !system_call(SYS_mprotect, (long)slot & -PAGE, PAGE, PROT_READ | PROT_WRITE, 0))
        __atomic_store_n(slot, symbol->st_value, __ATOMIC_RELAXED);
    return symbol->st_value;
}
