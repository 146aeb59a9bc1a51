#include "preload/libc/symbols.h"

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

enum { VERSION_IS_HIDDEN = 0x8000 };

struct symbols {
    const Elf64_Sym *entries;
    const char *names;
    const Elf64_Half *versions;
};

UNINSTRUMENTED const struct link_map *object_at(const void *address)
{
    Dl_info info;
    void *object;
    return dladdr1(address, &info, &object, RTLD_DL_LINKMAP) ? object : NULL;
}

UNINSTRUMENTED const struct link_map *object_of_library(void)
{
    static const struct link_map *_Atomic library;
    if (!library)
        library = object_at((const void *)&library);
    return library;
}

/* What follows the prefix, or NULL if the text does not begin with it. */
UNINSTRUMENTED static const char *after_prefix(const char *text, const char *prefix)
{
    while (*prefix)
        if (*text++ != *prefix++)
            return NULL;
    return text;
}

UNINSTRUMENTED static bool file_begins(const char *path, const char *prefix)
{
    const char *file = path;
    for (; *path; path++)
        if (*path == '/')
            file = path + 1;
    return after_prefix(file, prefix);
}

UNINSTRUMENTED bool path_is_glibc(const char *path)
{
    return file_begins(path, "libc.so.") || file_begins(path, "libpthread.so.") || file_begins(path, "libdl.so.") ||
           file_begins(path, "librt.so.");
}

UNINSTRUMENTED const struct link_map *object_of_libc(void)
{
    const struct link_map *object = object_of_library();
    while (object->l_prev)
        object = object->l_prev;
    while (object && !file_begins(object->l_name, "libc.so."))
        object = object->l_next;
    return object;
}

UNINSTRUMENTED static const void *table_of(const struct link_map *object, Elf64_Sxword tag)
{
    for (const Elf64_Dyn *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        Elf64_Addr address = entry->d_un.d_ptr;
        if (entry->d_tag == tag) /* the loader relocates only a dynamic section that it can write */
            return (const void *)(address < object->l_addr ? address + object->l_addr : address);
    }
    return NULL;
}

UNINSTRUMENTED static bool defines(const struct symbols *symbols, uint32_t index, const char *name)
{
    const Elf64_Sym *entry = &symbols->entries[index];
    const char *rest = after_prefix(symbols->names + entry->st_name, name);
    return rest && !*rest && entry->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(entry->st_info) == STT_FUNC &&
           !(symbols->versions && symbols->versions[index] & VERSION_IS_HIDDEN);
}

/* Both searches give the symbol's index, or 0. */
UNINSTRUMENTED static uint32_t search_gnu_hash(const struct symbols *symbols, const uint32_t *table, const char *name)
{
    uint32_t bucket_count = table[0], first_hashed = table[1], filter_words = table[2], hash = 5381;
    const uint32_t *buckets = table + 4 + 2 * (size_t)filter_words, *hashes = buckets + bucket_count;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0;
    while (index && !defines(symbols, index, name))
        index = hashes[index - first_hashed] & 1 ? 0 : index + 1;
    return index;
}

UNINSTRUMENTED static uint32_t search_all(const struct symbols *symbols, uint32_t count, const char *name)
{
    for (uint32_t index = 1; index < count; index++)
        if (defines(symbols, index, name))
            return index;
    return 0;
}

UNINSTRUMENTED void *symbol_in(const struct link_map *object, const char *name)
{
    struct symbols symbols = {table_of(object, DT_SYMTAB), table_of(object, DT_STRTAB), table_of(object, DT_VERSYM)};
    const uint32_t *gnu_hash = table_of(object, DT_GNU_HASH), *old_hash = table_of(object, DT_HASH);
    if (!symbols.entries || !symbols.names || (!gnu_hash && !old_hash))
        return NULL;
    uint32_t index = gnu_hash ? search_gnu_hash(&symbols, gnu_hash, name) : search_all(&symbols, old_hash[1], name);
    return index ? (void *)(object->l_addr + symbols.entries[index].st_value) : NULL;
}

UNINSTRUMENTED void *symbol_after(const struct link_map *object, const char *name)
{
    void *address = NULL;
    while (!address && (object = object->l_next))
        address = symbol_in(object, name);
    return address;
}
