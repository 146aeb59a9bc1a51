/* usage: watch_top COMMAND...   Runs `sdp top` on a terminal, where it must have more connections than fit. */
#include <err.h>
#include <pty.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utmp.h>

#define MUST(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "line %d: %s", __LINE__, #condition))

#define CURSOR_HOME "\033[H"
#define ERASE_LINE "\033[K"
#define LEAVE_SECOND_SCREEN "\033[?1049l"

static int master, terminal;

/* What the command prints next, without `end`. */
static char *read_until(const char *end)
{
    static char text[1 << 16];
    size_t length = 0, end_length = strlen(end);

    while (length < end_length || memcmp(text + length - end_length, end, end_length) != 0) {
        MUST(length < sizeof text);
        MUST(read(master, &text[length++], 1) == 1);
    }
    text[length - end_length] = '\0';
    return text;
}

/* A full picture has no newline after its last line, which counts the connections that are left out. */
static bool fills(char *picture, unsigned lines, unsigned columns)
{
    const char *line = "";
    unsigned count = 0;

    for (; picture; count++) {
        line = strsep(&picture, "\n");
        if (strcspn(line, "\r") > strlen(ERASE_LINE) + columns)
            return false;
    }
    return count == lines && strstr(line, " more");
}

static void resize_and_await_picture(unsigned short lines, unsigned short columns)
{
    MUST(ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = lines, .ws_col = columns}) == 0);
    while (!fills(read_until(CURSOR_HOME), lines, columns))
        continue;
}

/* Returns the command's wait status. */
static int watch_until_key(char **command, char key)
{
    struct termios before, after;
    int status;

    MUST(tcgetattr(terminal, &before) == 0);
    pid_t top = fork();
    if (!top) {
        signal(SIGINT, SIG_DFL);
        MUST(login_tty(terminal) == 0 && setenv("TERM", "xterm", true) == 0 && execv(*command, command) == 0);
    }
    resize_and_await_picture(12, 80);
    resize_and_await_picture(20, 40);
    MUST(write(master, &key, 1) == 1);
    read_until(LEAVE_SECOND_SCREEN);
    MUST(waitpid(top, &status, 0) == top && tcgetattr(terminal, &after) == 0);
    MUST(before.c_lflag == after.c_lflag && memcmp(before.c_cc, after.c_cc, sizeof before.c_cc) == 0);
    return status;
}

int main(int argc, char **argv)
{
    MUST(argc > 1 && openpty(&master, &terminal, NULL, NULL, NULL) == 0);
    MUST(watch_until_key(argv + 1, 'q') == 0);
    int status = watch_until_key(argv + 1, CTRL('c'));
    MUST(WIFSIGNALED(status) && WTERMSIG(status) == SIGINT);
    return EXIT_SUCCESS;
}
