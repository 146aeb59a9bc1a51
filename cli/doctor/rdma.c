#include <dlfcn.h>
#include <glob.h>
#include <infiniband/verbs.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "cli/message.h"
#include "cli/proc.h"
#include "cli/words.h"
#include "common/loader/library.h"
#include "sdp_core/base/text_file.h"

#define VERBS_CALLS(X) X(ibv_get_device_list) X(ibv_open_device)

enum { ENOUGH_CONNECTIONS = 64 };

void examine_locked_memory(pid_t pid)
{
    static const char name[] = "Max locked memory";
    static const char remedy[] = "Raise `ulimit -l`: memlock in /etc/security/limits.conf, or LimitMEMLOCK in a unit.";
    char *line = proc_line(pid, "limits", name), *end = NULL;

    if (!line)
        return;
    uint64_t limit = strtoull(line + strlen(name), &end, 10);
    /* As sdp_core/verbs/budget.c has it: 32 KiB each, in 13 sixteenths of the limit. */
    unsigned long connections = limit / 16 * 13 / (32 << 10);
    if (end == line + strlen(name) ||
        (proc_status(pid, "CapEff", 16, 0) >> CAP_IPC_LOCK & 1 && !proc_namespace_differs(pid, "user")))
        found_good("memlock", "no limit");
    else if (connections >= ENOUGH_CONNECTIONS)
        found_good("memlock", "%s bytes: about %lu connections on RDMA", size_word(limit).text, connections);
    else
        (connections ? found_limit : found_problem)("memlock", remedy, "%s bytes: about %lu connections on RDMA",
                                                    size_word(limit).text, connections);
    free(line);
}

struct attribute {
    char text[64];
};

static struct attribute attribute_of(const char *port, const char *name)
{
    struct attribute value = {""};
    char *path = format_text("%s/%s", port, name);

    text_file_read(path, value.text, sizeof value.text);
    value.text[strcspn(value.text, "\n")] = '\0';
    free(path);
    return value;
}

static bool examine_port(const char *port)
{
    const char *device = port + strlen(RDMA_DEVICES), *number = basename(port);
    int length = (int)strcspn(device, "/");
    struct attribute state = attribute_of(port, "state"), layer = attribute_of(port, "link_layer");
    long code = strtol(state.text, NULL, 10);

    if (code == IBV_PORT_ACTIVE)
        found_good("port", "%.*s:%s is active: %s, %s", length, device, number, layer.text,
                   attribute_of(port, "rate").text);
    else
        found_limit("port",
                    code == IBV_PORT_DOWN ? "Check the cable; on Ethernet, bring the interface up."
                                          : "Start a subnet manager, such as opensm, on the fabric.",
                    "%.*s:%s is not active (%s)", length, device, number, state.text);
    return code == IBV_PORT_ACTIVE;
}

static void examine_ports(void)
{
    glob_t ports;
    bool any_active = false;

    glob(RDMA_DEVICES "*/ports/*", 0, NULL, &ports);
    for (size_t i = 0; i < ports.gl_pathc; i++)
        any_active |= examine_port(ports.gl_pathv[i]);
    globfree(&ports);
    if (!any_active)
        found_problem("port", "Bring one up, as said above.", "none is active");
}

static void examine_adapters(void)
{
    static struct {
        VERBS_CALLS(LIBRARY_POINTER)
    } verbs;
    const char *failure = library_open("libibverbs.so.1", LIBRARY_SHARED_LIBC, VERBS_CALLS(LIBRARY_NAME), &verbs);
    struct ibv_device **devices = failure ? NULL : (verbs.ibv_get_device_list)(NULL);

    if (failure)
        found_problem("verbs", "Install libibverbs1 and ibverbs-providers.", "%s", failure);
    else if (!devices || !*devices)
        found_problem("verbs", "Install ibverbs-providers, run `modprobe ib_uverbs`, and make /dev/infiniband visible.",
                      "libibverbs finds none of the kernel's devices");
    for (; devices && *devices; devices++) {
        if (verbs.ibv_open_device(*devices))
            found_good("verbs", "%s opens", (*devices)->name);
        else
            found_problem("verbs",
                          "Let this user read and write /dev/infiniband/uverbs*, as rdma-core's udev rules do.",
                          "%s does not open: %m", (*devices)->name);
    }
}

static void examine_cma(void)
{
    if (!dlopen("librdmacm.so.1", RTLD_LAZY))
        found_limit("cma", "Install librdmacm1, or use the other managers.", "%s", dlerror());
    else if (access("/dev/infiniband/rdma_cm", R_OK | W_OK))
        found_limit("cma", "Run `modprobe rdma_ucm`, and let this user write the file; or use the other managers.",
                    "/dev/infiniband/rdma_cm: %m");
    else
        found_good("cma", "librdmacm and its device are there");
}

void examine_rdma(const struct settings *settings)
{
    if (!host_has_rdma_device()) {
        found_limit("verbs",
                    "Load the adapter's driver. To try without one: `rdma link add rxe0 type rxe netdev eth0`.",
                    "there is no RDMA device, so connections between hosts stay on TCP");
        return;
    }
    examine_ports();
    examine_adapters();
    if (memchr(settings->cm.items, MANAGER_CMA, settings->cm.count))
        examine_cma();
    examine_locked_memory(getpid());
}
