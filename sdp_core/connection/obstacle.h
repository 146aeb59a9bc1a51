/* What keeps a socket from moving: an option that only TCP serves, or a way to use it that the library cannot see. */
#ifndef SDP_CONNECTION_OBSTACLE_H
#define SDP_CONNECTION_OBSTACLE_H

#include "sdp_core/connection/connection.h"

enum reason obstacle_in_options(struct connection *connection);
/* For setsockopt's arguments: the option's name if it is one of those, else NULL. */
const char *obstacle_option(int level, int name, const void *value, socklen_t size);

/* While the service runs, and may open descriptors. The survey looks among the process's open descriptors. It gives 0
 * once its findings are fresh, and obstacle_in_process may judge by them; until then, the time at which to ask again.
 */
uint64_t obstacle_survey(uint64_t first_asked_at);
enum reason obstacle_in_process(const struct stream *stream);
void obstacle_survey_now(void); /* on any thread, in one go */
void obstacle_forked(void);

#endif
