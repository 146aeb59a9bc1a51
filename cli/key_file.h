#ifndef SDP_CLI_KEY_FILE_H
#define SDP_CLI_KEY_FILE_H

enum key_file_outcome { KEY_FILE_CREATED, KEY_FILE_EXISTED, KEY_FILE_FAILED /* with errno */ };

/* Of any number of callers on any number of hosts, one creates the file, and none ever sees part of it. */
enum key_file_outcome key_file_create(const char *path);

#endif
