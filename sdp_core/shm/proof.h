/* Proof that the other end of a Unix socket holds the other end of our TCP connection. It is an epoll descriptor whose
 * one entry is the prover's TCP socket, with the inode of the prover's Unix socket as its data. Only a holder of the
 * TCP socket can write that entry, and it is worthless on any other Unix socket, so it cannot be relayed.
 *
 * Another network namespace's sockets cannot be looked up. There the link is proved once (introduction.h), and then
 * serves the connections between those two addresses, until the keys change. */
#ifndef SDP_SHM_PROOF_H
#define SDP_SHM_PROOF_H

#include <sys/types.h>

#include "sdp_core/path/path.h"

/* The other end of a TCP connection. The inode is 0 before it is accepted, and after it is closed. */
struct tcp_peer {
    uint32_t inode;
    uid_t user;
    bool is_elsewhere; /* in another namespace, so that the rest is unknown */
};

/* The two ends of a Unix socket. */
struct link_ends {
    uint64_t device;
    uint32_t inode, peer_inode;
    pid_t peer_process; /* 0 if it is outside our namespace; below 0, a number that it has chosen */
    uid_t peer_user;

    /* Of a link that has been introduced. */
    bool is_elsewhere;
    enum trust trust;
    unsigned key_generation; /* under TRUST_KEY: of the keys that checked its proof */
    union address local, peer;
};

/* For a local peer whose FIN has come: no process holds its socket any more. */
bool proof_peer_has_closed(const struct rendezvous *rendezvous);

/* The rest need the control lock. */

/* Between these two, one socket serves all questions to the kernel. */
void proof_prepare(void);
void proof_retire(void);
void proof_forked(void);

/* Lets proofs be checked without /proc from now on. It keeps one plain file of /proc open, which leads nowhere. */
void proof_keep_fdinfo(void);

/* 0 if the TCP peer's socket is in this network namespace; else a negative errno, -ESRCH if it simply is not. */
long proof_find_peer(const struct rendezvous *rendezvous, struct tcp_peer *peer);

/* Whether our own socket is the one that has those addresses in this namespace: not an earlier one that has ended, nor
 * one of another namespace. */
bool proof_socket_is_current(const struct rendezvous *rendezvous);

/* All but `peer_inode`. */
struct link_ends proof_identify(int link);
/* That too, once the peer has spoken. The kernel walks every Unix socket for it. */
void proof_find_link_peer(struct link_ends *ends);

/* Whether the link leads to the TCP peer's namespace. */
bool proof_link_fits(const struct rendezvous *rendezvous, const struct tcp_peer *peer, const struct link_ends *ends);

/* That, and whether the Unix peer runs as the TCP peer's owner. Nothing is sent to, or taken from, one that does not.
 * It looks the TCP peer up, unless *peer is known. */
bool proof_is_peers_user(const struct rendezvous *rendezvous, struct tcp_peer *peer, const struct link_ends *ends);

/* 0 or a negative errno. *proof is a descriptor to close either way, or -1, as on a link that needs none. */
long proof_make(int socket, const struct link_ends *ends, int *proof);

/* `proof` is -1 or an epoll descriptor: another kind's fdinfo may hold text of its maker's choosing. */
enum reason proof_check(const struct tcp_peer *peer, const struct link_ends *ends, int proof);

#endif
