/* The names that the library would find in a command, once the kernel has started it. */
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "cli/explain/explain.h"
#include "cli/run/run.h"
#include "common/input/script.h"
#include "common/input/text.h"
#include "sdp_core/base/text_file.h"

enum { MOST_WORDS = 32, INTERPRETER_LINE_SIZE = 256 };

static size_t split(char *text, char **words)
{
    size_t count = 0;

    for (char *word; count < MOST_WORDS && (word = strsep(&text, " \t"));)
        if (*word)
            words[count++] = word;
    return count;
}

/* Leaves the identity as it is unless the command is a file with a #! line. */
static void follow_interpreter_line(const char *command, struct identity *identity)
{
    static char path[PATH_MAX], line[INTERPRETER_LINE_SIZE];
    char *words[MOST_WORDS + 2] = {0}, **argv = words;
    struct stat status;

    if (!locate_command(command, path, &status) || text_file_read(path, line, sizeof line) < 0 ||
        !text_starts(line, "#!"))
        return;
    *strchrnul(line, '\n') = '\0';
    size_t count = split(line + strlen("#!"), words);
    if (!count)
        return;
    words[count] = path;
    /* env executes the interpreter anew, with the script as a plain argument. */
    bool through_env = strcmp(basename(*argv), "env") == 0;
    while (through_env && argv[1] && (argv == words || **argv == '-' || strchr(*argv, '=')))
        argv++;
    identity->program = basename(*argv);
    identity->script = through_env ? script_name(argv, NULL) : basename(path);
}

struct subject subject_of_command(const char *command)
{
    static struct utsname machine;
    static char line[PATH_MAX];
    struct subject subject = {{basename(command), "", machine.nodename}, .user = geteuid()};
    char *words[MOST_WORDS + 1] = {0};

    uname(&machine);
    snprintf(line, sizeof line, "%s", command);
    if (split(line, words) > 1 && is_interpreter(*words)) {
        subject.identity.program = basename(*words);
        subject.identity.script = script_name(words, NULL);
    } else {
        follow_interpreter_line(command, &subject.identity);
    }
    return subject;
}
