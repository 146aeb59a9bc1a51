#include "sdp_core/base/log_fd.h"

#include "common/log/destination.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/service.h"

void log_fd_keep(void)
{
    control_lock();
    destination_may_open = service_may_open;
    if (own_fd_adopt(&destination_fd, destination_open()))
        own_fd_keep_in_children(destination_fd);
    control_unlock();
}

void log_fd_renew_socket(void)
{
    control_lock();
    int old = destination_fd;
    if (old >= 0 && destination_is_syslog()) {
        __atomic_store_n(&destination_fd, -1, __ATOMIC_SEQ_CST);
        destination_await_writers();
        own_fd_close(&old);
        log_fd_keep();
    }
    control_unlock();
}
