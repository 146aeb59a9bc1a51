/* Every reason, once. The library, the sdp command and docs/reasons.md (`make reasons`) are all made from this table.
 * A file that includes it first defines REASON(name, code, may_pass, meaning, remedy):
 *
 *     code      what users see and parse; it never changes
 *     may_pass  whether a later attempt to move the connection may succeed
 *     meaning   a clause that follows the code in a log line
 *     remedy    whole sentences, in plain text */

/* clang-format off */
REASON(NONE, "none", true, "",
       "")
REASON(NOT_BUSY, "not-busy", true, "it has made fewer data calls than move_after",
       "None is needed for a short connection. To move a quiet one, set a low `move_after` at both ends. Unless it is "
       "set, it rises to 256 where connections have been short, or have found no library.")
REASON(RULE, "rule", false, "the rules say TCP",
       "A `tcp` rule matches, no rule does, or `scope` excludes the program; `sdp explain` says which. Put a `both` "
       "rule first, or widen `scope`. After `sdp reload`, new connections move.")
REASON(BAD_RULES, "bad-rules", false, "the rules file is broken or missing",
       "`sdp check` names the line. Correct it, and run `sdp reload`: new connections then move.")
REASON(OFF, "off", true, "`sdp off` keeps it on TCP",
       "Run `sdp on` for the process. A child inherits this from its parent, also through `exec`.")
REASON(RELOADED, "reloaded", true, "`sdp reload` changed how it may move",
       "None is needed: it moves again as the new rules allow.")
REASON(RENDEZVOUS, "meeting", true, "it is looking for the peer",
       "Ask again in a few seconds. The search goes on only while the program makes socket calls.")
REASON(NO_PATH, "no-path", false, "none of the allowed transports reaches the peer",
       "In `transports`, allow `shm` for a peer on this host, and `verbs` for any other.")
REASON(KERNEL_FAMILY, "kernel-family", false, "the kernel alone serves the socket",
       "None is needed: the rules chose `smc` or `kernel-sdp`. That family's own tools, such as `smcss`, show its "
       "path.")
REASON(NO_FAMILY, "no-family", false, "the kernel lacks that family, or it refused the socket",
       "Run `modprobe smc` or `modprobe ib_sdp`, or take the family out of `transports`.")
REASON(NO_DEVICE, "no-device", true, "this host has no usable RDMA device",
       "`sdp doctor` says which device, port, library or permission is missing.")
REASON(NO_PEER, "no-peer", true, "no libsdp answered at the other end",
       "Look at the reason there with `sdp stat`, and load the library if it is missing. "
       "Both ends must see the same addresses, with no NAT or proxy between them. "
       "Containers need the same host and `shm_folder`. "
       "Between hosts, look for a firewall that drops RoCE (UDP port 4791) and `scm`'s TCP "
       "connection to the client's port. Without `cma`, another connection may be using the client's port.")
REASON(DECLINED, "declined", true, "the peer's libsdp keeps it on TCP",
       "`sdp stat` shows the peer's reason beside this one. Follow that reason's remedy at the other end.")
REASON(UNREACHABLE, "unreachable", true, "the peer's libsdp answered, but RDMA did not get through",
       "Look for a firewall that drops RoCE (UDP port 4791). Otherwise `sdp ping` shows which connection managers "
       "work: `cma` needs an RDMA device that has TCP's address.")
REASON(NO_MANAGER, "no-manager", true, "the ends have no connection manager in common",
       "Give both ends a common entry in `cm`; `sdp ping` shows which ones work.")
REASON(PORTS_DIFFER, "ports-differ", true, "no RDMA port of this host can talk to one of the peer's",
       "The log names both ports. Put them on one fabric, or choose others with `rdma_ports` and `gid_index`.")
REASON(TUNNEL, "tunnel", false, "TCP's route leaves by a tunnel, which RDMA would bypass",
       "IPsec counts as a tunnel, and so does a virtual device such as veth or macvlan. If the RDMA network may "
       "carry the stream unencrypted, set `tunnel = \"bypass\"` at both ends. For a container on this host, set "
       "`shm_folder`.")
REASON(VERSION, "version", false, "the peer's libsdp speaks another version",
       "Install the same release at both ends, and restart both programs.")
REASON(UNPROVEN, "unproven", true, "whoever answered did not prove to be the TCP peer",
       "Check that both ends can read `/proc`, and that the peer still runs as the user who made its socket. If both "
       "hold, another process answered, and it was given nothing.")
REASON(NO_KEY, "no-key", false, "an end has no usable key",
       "Run `sdp keygen`, and give both hosts or containers the key, where the program's user can read it. Or set "
       "`LIBSDP_TRUST=hosts` at both ends, which trusts every user of the peer's host or container.")
REASON(WRONG_KEY, "wrong-key", false, "the ends hold different keys",
       "Compare the fingerprints that `sdp doctor` prints, and give both hosts or containers the same key.")
REASON(TRUST_DIFFERS, "trust-differs", false, "only one end has trust = \"hosts\"",
       "Set `trust` alike at both ends.")
REASON(RESOURCES, "resources", true, "descriptors, memory or threads are short",
       "Raise `ulimit -n`, `-l`, `-u` and `-v` (`LimitNOFILE`, `LimitMEMLOCK`, `TasksMax` and `LimitAS` in a unit), "
       "or lower `ring_size`. Under `scm` alone, another connection may be using the client's port.")
REASON(FORBIDDEN, "forbidden", false, "a sandbox refused a call that the path needs",
       "Allow `AF_UNIX` and `AF_NETLINK` (`RestrictAddressFamilies` in a unit), `memfd_create`, and reading `/proc`. "
       "A seccomp filter must also allow a child process, in which the library tries its calls.")
REASON(UNSEEN_IO, "unseen-io", false, "the program does I/O that the library cannot see",
       "Reading, writing or waiting by raw system calls is an example. Give the program a `tcp` rule.")
REASON(UNSEEN_WAIT, "unseen-wait", true, "the program may wait for the socket where the library cannot see",
       "None: such a wait would miss moved bytes. It concerns non-blocking sockets in a process that made an epoll "
       "set by a raw system call, as Rust's smol and async-std do.")
REASON(LIBC_BYPASS, "libc-bypass", false, "the program loaded code that calls libc past the library",
       "Load that code without `RTLD_DEEPBIND` or `dlmopen`, if the program allows it.")
REASON(IO_URING, "io-uring", false, "an io_uring has named the socket, or could do so unseen",
       "Set `deny_io_uring`, if the program can do without io_uring, as Node.js can. The library sees only the rings "
       "of a shared liburing.")
REASON(STDIO, "stdio", true, "the socket is descriptor 0, 1 or 2, or was given to stdio",
       "None: only the kernel can serve such a socket. It moves only if it came as standard input across `exec`, and "
       "the program takes it off those numbers, as sshd does.")
REASON(PASSED, "passed", true, "the socket was passed between processes, and the other may still hold it",
       "Load the library in both. The connection moves once one of them has closed it, if the sender made its own end "
       "of the Unix socket.")
REASON(EXEC, "exec", true, "another program has inherited the socket, and may still hold it",
       "None is needed if that program closes it or ends, and `/proc` shows so: a newer process of another user hides "
       "its descriptors. Otherwise have the socket opened with `SOCK_CLOEXEC`.")
REASON(SHARED, "shared", true, "a forked process also uses the socket, or holds it while it is idle",
       "None is needed: a busy connection moves once the other processes that have used it have closed it.")
REASON(SIGNAL_HANDLER, "signal-handler", true, "the program is in a signal handler, where no thread can be started",
       "None is needed: the connection moves once the handler has returned.")
REASON(UNUSUAL_CALL, "unusual-call", false, "the program made a call that only the kernel serves",
       "Urgent data, `dup2` onto an open descriptor and ending the main thread before the others are "
       "examples. Turn that feature of the program off, or leave the connection on TCP.")
REASON(UNUSUAL_OPTION, "unusual-option", false, "the socket has an option that only the kernel serves",
       "Kernel TLS is an example. Turn that option off, or leave the connection on TCP.")
REASON(SANDBOX, "sandbox", true, "the process confines itself or changes its namespaces",
       "After a change of namespace, or of privileges in a signal handler, it moves again by itself. After "
       "installing a seccomp filter it stays on TCP: turn the filter off, or give the program a `tcp` rule.")
REASON(CLOSED, "closed", true, "the program closed or shut down the socket, or is ending",
       "None is needed: this is how a connection usually ends.")
REASON(PEER, "peer", true, "the peer closed, returned or died",
       "If the connection is still open, look at the reason at the other end.")
REASON(STALLED, "stalled", true, "bytes lay unread, or the writer stayed blocked",
       "None is needed: the kernel's larger buffers take over, and the connection moves again once both ends have "
       "caught up. If it happens often, raise `ring_size`.")
REASON(LINK, "link", true, "the link failed, or the peer stopped answering on it",
       "Check the port with `sdp doctor` and the fabric with `sdp ping`. The connection moves again by itself.")
REASON(PROTOCOL, "protocol", false, "the peer broke the protocol",
       "The connection was reset. Report it as a bug, with both ends' logs at level 7, and use a `tcp` rule "
       "meanwhile.")
REASON(UNSETTLED, "unsettled", false, "a return could not be settled in time",
       "The connection was reset. Find why the peer, or the parent that had moved the socket, was stopped or cut off "
       "while this end closed the socket or handed it over.")
REASON(OWNER_GONE, "owner-gone", false, "the process that had moved the socket died",
       "The connection was reset before a forked relative could use it. Find why the other died; if it is meant to be "
       "killed, give the program a `tcp` rule.")
REASON(DESCRIPTOR_LIMIT, "descriptor-limit", true, "the library has used its share of the process's descriptors",
       "Raise `ulimit -n` (`LimitNOFILE` in a unit). The library takes at most a twentieth of that limit.")
REASON(MEMORY_LIMIT, "memory-limit", true, "the rings of other connections fill memory_limit",
       "Raise `memory_limit`, or lower `ring_size`. Meanwhile the busiest connections keep the fast path.")
REASON(MAPPING_LIMIT, "mapping-limit", true, "the library has used its share of the process's mappings or address space",
       "Raise `vm.max_map_count` or `ulimit -v` (`LimitAS` in a unit), or lower `ring_size`. The library takes at "
       "most a quarter of each, and meanwhile the busiest connections keep the fast path.")
REASON(NO_FOLDER, "no-folder", true, "the peer is outside this network namespace, and there is no usable shm_folder",
       "For a container on this host, give both ends the key and one folder that they can write, and set `shm_folder`. "
       "A peer on another host needs an RDMA device.")
REASON(NO_PROBE, "no-probe", true, "a libsdp in shm_folder has the same addresses, but no probe by UDP reached it",
       "Let the client send UDP to the server's ephemeral ports, and let the answer back. If it can, that process "
       "belongs to another network with the same addresses, and was given nothing.")
REASON(UNTRACKED, "untracked", false, "the process got the socket without the library seeing it",
       "Let the program accept or connect by itself: not under inetd, and with `Accept=no` in a socket unit. A socket "
       "that was made by a raw system call, as in Go, or after the program installed a seccomp filter, has no remedy.")
/* clang-format on */
