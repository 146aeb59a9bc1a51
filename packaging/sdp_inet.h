/* For programs that ask for SDP themselves. Run them under libsdp, unless the kernel has the ib_sdp module:
 * mainline Linux gives these two numbers to AF_IB and AF_MPLS. */
#ifndef SDP_INET_H
#define SDP_INET_H

#ifndef AF_INET_SDP
#define AF_INET_SDP 27
#define PF_INET_SDP AF_INET_SDP
#endif

#ifndef AF_INET6_SDP
#define AF_INET6_SDP 28
#define PF_INET6_SDP AF_INET6_SDP
#endif

/* An int at level SOL_TCP: the smallest send that is not copied. 0 is never; else from the page size to 1048576. */
#ifndef SDP_ZCOPY_THRESH
#define SDP_ZCOPY_THRESH 80
#endif

#endif
