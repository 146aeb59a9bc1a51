/* RDMA does not follow TCP's route, so a move would take a stream out of the VPN that protects it. */
#ifndef SDP_VERBS_TUNNEL_H
#define SDP_VERBS_TUNNEL_H

#include "sdp_core/path/path.h"

/* REASON_NONE if the rules allow a bypass, or if the socket's packets show no sign of IPsec and leave by Ethernet or
 * IPoIB, or by a VLAN, bond or bridge made only of those. Otherwise REASON_TUNNEL, or why the kernel could not be
 * asked. */
enum reason tunnel_obstacle(const struct rendezvous *rendezvous);

/* Whether the route leaves by a device of the kinds that join network namespaces, or by a bridge that has one. Only
 * then can the peer be a container of this host. */
bool tunnel_is_container_link(const struct rendezvous *rendezvous);

#endif
