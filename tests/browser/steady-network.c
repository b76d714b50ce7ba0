/* Preloaded into the tests' Chromium, so that it does not watch the machine's addresses. They change whenever a job
 * gets a network or a container, and Chromium then fails each request that awaits a connection, even to loopback. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int socket(int domain, int type, int protocol) {
    if (domain != AF_NETLINK) return syscall(SYS_socket, domain, type, protocol);
    errno = EAFNOSUPPORT;
    return -1;
}
