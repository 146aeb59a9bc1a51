/* Goes through the shm path's proof, with both ends in this process. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "sdp_core/shm/proof.h"

static bool connect_ends(int sockets[2], struct rendezvous ends[2])
{
    union address address = {.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);

    sockets[0] = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, &address.any, sizeof address.v4) || listen(listener, 1) ||
        !address_of_socket(&address, listener) || connect(sockets[0], &address.any, sizeof address.v4) ||
        (sockets[1] = accept(listener, NULL, NULL)) < 0)
        return false;
    for (int i = 0; i < 2; i++) {
        ends[i] = (struct rendezvous){.socket = &sockets[i]};
        address_of_socket(&ends[i].local, sockets[i]);
        address_of_peer(&ends[i].peer, sockets[i]);
    }
    return true;
}

static bool can_prove(int socket, const struct tcp_peer *seen, const int links[2])
{
    struct link_ends prover = proof_identify(links[0]), checker = proof_identify(links[1]);

    proof_find_link_peer(&checker);
    int proof;
    return !proof_make(socket, &prover, &proof) && !proof_check(seen, &checker, proof);
}

void examine_shm(void)
{
    int sockets[2], links[2];
    struct rendezvous ends[2];
    struct tcp_peer seen;
    long error;

    if (!connect_ends(sockets, ends))
        found_problem("shm", "Bring loopback up: `ip link set lo up`.", "no TCP over loopback: %m");
    else if (socketpair(AF_UNIX, SOCK_STREAM, 0, links))
        found_problem("shm", "Allow AF_UNIX in this sandbox.", "no Unix sockets: %m");
    else if (memfd_create("libsdp", MFD_ALLOW_SEALING) < 0)
        found_problem("shm", "Allow memfd_create in this sandbox.", "no shared memory: %m");
    else if ((error = proof_find_peer(&ends[1], &seen)))
        found_problem("shm", "Allow AF_NETLINK in this sandbox, and run `modprobe tcp_diag`.",
                      "the kernel does not say who holds a socket: %s", strerror((int)-error));
    else if (!can_prove(sockets[0], &seen, links))
        found_problem("shm", "Mount /proc, and run `modprobe unix_diag`.", "a peer cannot prove itself");
    else
        found_good("shm", "peers on this host can prove themselves and share memory");
}

void examine_shm_folder(const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (folder < 0 || faccessat(folder, ".", W_OK | X_OK, 0))
        found_problem("shm", "Mount one folder into each container, and let every user of it write there.",
                      "cannot use shm_folder %s: %m", path);
    else
        found_good("shm", "containers can meet in %s", path);
    if (folder >= 0)
        close(folder);
}
