/* A device's name can hold its GUID or its MAC address, so adapters go by numbers. */
#include <glob.h>
#include <gnu/libc-version.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "cli/job.h"
#include "cli/message.h"
#include "cli/selftest/selftest.h"
#include "cli/words.h"
#include "sdp_core/base/text_file.h"

int adapter_number(const char *device)
{
    glob_t adapters;
    int number = -1;

    glob(RDMA_DEVICES "*", 0, NULL, &adapters);
    for (size_t i = 0; i < adapters.gl_pathc; i++)
        if (!strcmp(basename(adapters.gl_pathv[i]), device))
            number = (int)i;
    globfree(&adapters);
    return number;
}

static void print_attribute(FILE *out, const char *label, const char *folder, const char *name)
{
    char text[64] = "", *path = format_text("%s/%s", folder, name);

    text_file_read(path, text, sizeof text);
    text[strcspn(text, "\n")] = '\0';
    if (*text)
        fprintf(out, ", %s%s", label, text);
    free(path);
}

static void describe_adapter(FILE *out, const char *adapter, size_t number)
{
    char *link = format_text("%s/device/driver", adapter), *driver = realpath(link, NULL);
    char *pattern = format_text("%s/ports/*", adapter);
    glob_t ports;

    fprintf(out, "adapter %zu: %s", number, driver ? basename(driver) : "software");
    print_attribute(out, "node type ", adapter, "node_type");
    print_attribute(out, "vendor ", adapter, "device/vendor");
    print_attribute(out, "part ", adapter, "device/device");
    print_attribute(out, "firmware ", adapter, "fw_ver");
    glob(pattern, 0, NULL, &ports);
    for (size_t i = 0; i < ports.gl_pathc; i++) {
        fprintf(out, "\nadapter %zu port %s", number, basename(ports.gl_pathv[i]));
        print_attribute(out, "", ports.gl_pathv[i], "link_layer");
        print_attribute(out, "", ports.gl_pathv[i], "rate");
        print_attribute(out, "state ", ports.gl_pathv[i], "state");
    }
    fputc('\n', out);
    globfree(&ports);
    free(pattern);
    free(driver);
    free(link);
}

void describe_host(char description[DESCRIPTION_SIZE])
{
    struct utsname system = {0};
    struct rlimit locked = {0};
    glob_t adapters;
    FILE *out = fmemopen(description, DESCRIPTION_SIZE, "w");

    if (!out)
        exit(complain("out of memory"));
    uname(&system);
    getrlimit(RLIMIT_MEMLOCK, &locked);
    fprintf(out, "libsdp " SDP_VERSION ", Linux %s on %s, %ld CPUs, glibc %s, locked memory %s\n", system.release,
            system.machine, sysconf(_SC_NPROCESSORS_ONLN), gnu_get_libc_version(),
            locked.rlim_cur == RLIM_INFINITY ? "unlimited" : size_word(locked.rlim_cur).text);
    glob(RDMA_DEVICES "*", 0, NULL, &adapters);
    for (size_t i = 0; i < adapters.gl_pathc; i++)
        describe_adapter(out, adapters.gl_pathv[i], i);
    globfree(&adapters);
    fclose(out);
}
