/* The loop of `sdp top`, and the terminal. */
#include "cli/top/top.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "cli/cli.h"
#include "sdp_core/base/clock.h"

enum { DEFAULT_COLUMNS = 80, DEFAULT_LINES = 24 };
/* The first picture comes this soon, whatever the interval. */
#define FIRST_INTERVAL (250 * MILLISECOND)

static bool is_live, reads_keys;
static struct termios first_modes;
static volatile sig_atomic_t caught;

static void take_terminal(void)
{
    if (!is_live)
        return;
    reads_keys = tcgetpgrp(STDIN_FILENO) == getpgrp() && !tcgetattr(STDIN_FILENO, &first_modes);
    struct termios modes = first_modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    if (reads_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    fputs("\033[?1049h\033[?25l", stdout); /* the second screen, without a cursor */
    fflush(stdout);
}

static void release_terminal(void)
{
    if (!is_live)
        return;
    if (reads_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &first_modes);
    fputs("\033[?25h\033[?1049l", stdout);
    fflush(stdout);
}

static void note_signal(int number)
{
    if (number != SIGWINCH)
        caught = number;
}

/* They arrive only during the wait, so that none cuts a process's answer short. */
static void catch_signals(sigset_t *unblocked)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH};
    sigset_t blocked;

    sigemptyset(&blocked);
    for (size_t i = 0; is_live && i < COUNT_OF(numbers); i++) {
        sigaddset(&blocked, numbers[i]);
        signal(numbers[i], note_signal);
    }
    sigprocmask(SIG_BLOCK, &blocked, unblocked);
}

/* Ends or stops as the signal would have, with the terminal as it was. */
static void obey(int number, const sigset_t *unblocked)
{
    sigset_t blocked;

    release_terminal();
    signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, unblocked, &blocked);
    raise(number);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    signal(number, note_signal);
    take_terminal();
}

static void draw(const struct rates *rates)
{
    struct winsize size = {0};

    if (is_live) {
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
        print_rates(rates, size.ws_col ?: DEFAULT_COLUMNS, size.ws_row ?: DEFAULT_LINES);
    } else {
        print_rates(rates, 0, 0);
    }
    fflush(stdout);
}

/* False if the user has quit. Draws `rates`, if there are any yet, again after a signal. */
static bool wait_until(uint64_t deadline, const struct rates *rates, const sigset_t *unblocked)
{
    for (uint64_t left; (left = clock_left(deadline, clock_now()));) {
        struct pollfd keys = {reads_keys ? STDIN_FILENO : -1, POLLIN, 0};
        struct timespec span = clock_timespec(left);
        int ready = ppoll(&keys, 1, &span, unblocked), number = caught;
        char key;

        if (ready > 0 && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q'))
            return false;
        caught = 0;
        if (number)
            obey(number, unblocked);
        if (ready < 0 && rates)
            draw(rates);
    }
    return true;
}

/* Processes that were named may end; the view ends with the last of them. */
static int watch(char **pids, bool is_all, uint64_t interval, int pictures)
{
    int status = EXIT_SUCCESS;
    struct survey before = take_survey(pids, is_all, &status);
    struct rates rates = {0};
    sigset_t unblocked;

    if (status)
        return status;
    catch_signals(&unblocked);
    take_terminal();
    for (bool is_first = true;; is_first = false) {
        if (!wait_until(clock_now() + (is_first && is_live ? FIRST_INTERVAL : interval), is_first ? NULL : &rates,
                        &unblocked))
            break;
        struct survey now = take_survey(pids, is_all, NULL);
        rates_free(&rates);
        rates = rates_between(&before, &now);
        survey_free(&before);
        before = now;
        if (*pids && !now.count)
            break;
        if (!is_live && !is_first)
            putchar('\n');
        draw(&rates);
        if (ferror(stdout) || (pictures && !--pictures))
            break;
    }
    release_terminal();
    rates_free(&rates);
    survey_free(&before);
    return EXIT_SUCCESS;
}

int top_command(int argc, char **argv)
{
    static const struct option options[] = {{"interval", required_argument, NULL, 'i'},
                                            {"count", required_argument, NULL, 'c'},
                                            {"all", no_argument, NULL, 'a'},
                                            END_OF_OPTIONS};
    int seconds = 1, pictures = 0;
    bool is_all = false;

    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        if (option == 'a')
            is_all = true;
        else if (option == 'i')
            seconds = number_argument(optarg, "a whole number of seconds", 1, LONGEST_INTERVAL);
        else
            pictures = number_argument(optarg, "a count", 1, INT32_MAX);
    }
    if (is_all && optind < argc)
        usage_error("give either process ids or --all");
    is_live = !pictures && isatty(STDOUT_FILENO) && strcmp(getenv("TERM") ?: "dumb", "dumb") != 0;
    if (is_live)
        setvbuf(stdout, NULL, _IOFBF, 0); /* a picture in few writes does not flicker */
    return watch(argv + optind, is_all, (uint64_t)seconds * SECOND, pictures);
}
