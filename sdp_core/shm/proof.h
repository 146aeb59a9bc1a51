/* Proof that the other end of a Unix socket holds the other end of our TCP connection. It is an epoll descriptor whose
 * one entry is the prover's TCP socket, with the inode of the prover's Unix socket as its data. Only a holder of the
 * TCP socket can write that entry, and it is worthless on any other Unix socket, so it cannot be relayed. */
#ifndef SDP_SHM_PROOF_H
#define SDP_SHM_PROOF_H

#include "sdp_core/path/path.h"

/* 0 if the TCP peer's socket is in this network namespace; else a negative errno, -ESRCH if it simply is not. */
long proof_find_peer(const struct rendezvous *rendezvous);

/* For a local peer whose FIN has come: no process holds its socket any more. */
bool proof_peer_has_closed(const struct rendezvous *rendezvous);

/* Whether the Unix peer runs as the TCP peer's owner. Nothing is sent to, or taken from, one that does not. */
bool proof_is_peers_user(const struct rendezvous *rendezvous, int link);

/* A descriptor, or a negative errno. */
long proof_make(const struct rendezvous *rendezvous, int link);

enum reason proof_check(const struct rendezvous *rendezvous, int link, int proof);

#endif
