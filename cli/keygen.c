#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/key_file.h"
#include "cli/message.h"
#include "cli/print.h"
#include "common/keys/key.h"

static int create(const char *path)
{
    struct keys keys;
    enum key_file_outcome outcome = key_file_create(path);

    if (outcome == KEY_FILE_FAILED)
        return complain("cannot create %s: %s", path, strerror(errno));
    if (keys_load(path, &keys) != KEY_LOADED)
        return complain("%s", keys.remedy);
    fputs(outcome == KEY_FILE_CREATED ? "created " : "kept the key in ", stdout);
    print_escaped(path);
    putchar('\n');
    return EXIT_SUCCESS;
}

int keygen_command(int argc, char **argv)
{
    const char *path = *operands(argc, argv, 0, 1);
    char personal[PATH_MAX];

    if (!path)
        path = conf_settings()->key_file;
    if (!path && !key_personal_path(personal))
        return complain("HOME is not set; name the file");
    return create(path ?: personal);
}
