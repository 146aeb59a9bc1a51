/* Preloaded: whoever loads libibverbs by name gets verbs_strict.so, which lies beside this file and stands in front. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

static char layer[PATH_MAX];

static const char *layer_path(void)
{
    Dl_info self;
    dladdr(layer, &self);
    snprintf(layer, sizeof layer, "%.*s/verbs_strict.so", (int)(strrchr(self.dli_fname, '/') - self.dli_fname),
             self.dli_fname);
    return layer;
}

void *dlopen(const char *file, int mode)
{
    __typeof__(dlopen) *real = dlsym(RTLD_NEXT, "dlopen");
    return real(file && !strcmp(file, "libibverbs.so.1") ? layer_path() : file, mode);
}
