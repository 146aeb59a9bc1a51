/* usage: logging_daemon STEP...   Locks itself in as daemons do. A step is its name and its arguments, in one word. */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "line %d: %s", __LINE__, #condition))

enum { MOST_DESCRIPTORS = 64, LOWEST_OF_LIBRARY = 32 };

/* Those above the standard three, which are all the library's. */
struct descriptors {
    int count, numbers[MOST_DESCRIPTORS];
    struct stat files[MOST_DESCRIPTORS];
};

static struct descriptors list_descriptors(void)
{
    struct descriptors found = {0};
    DIR *folder = opendir("/proc/self/fd");

    MUST(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd <= STDERR_FILENO || fd == dirfd(folder))
            continue;
        MUST(fd >= LOWEST_OF_LIBRARY && found.count < MOST_DESCRIPTORS);
        MUST(fstatat(dirfd(folder), entry->d_name, &found.files[found.count], 0) == 0);
        found.numbers[found.count++] = fd;
    }
    closedir(folder);
    return found;
}

static void close_all_but_standard(void)
{
    for (int fd = STDERR_FILENO + 1, limit = getdtablesize(); fd < limit; fd++)
        close(fd);
}

static void open_socket(char *unused)
{
    (void)unused;
    MUST(close(socket(AF_INET, SOCK_STREAM, 0)) == 0);
}

/* The library logs the rule that it takes for this port. */
static void connect_to_self(char *port)
{
    struct sockaddr_in address = {AF_INET, htons((uint16_t)strtol(port, NULL, 10)), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);

    MUST(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    MUST(connect(client, (struct sockaddr *)&address, sizeof address) == 0);
    close(client);
    close(listener);
}

/* The parent stays, to pass the exit status on. */
static void daemonize(char *unused)
{
    pid_t child = fork();
    int status;

    (void)unused;
    if (child) {
        MUST(child > 0 && waitpid(child, &status, 0) == child);
        _exit(status != 0);
    }
    MUST(setsid() > 0 && chdir("/") == 0 && freopen("/dev/null", "w", stderr));
    close_all_but_standard();
}

static void claim_numbers_in_use(char *path)
{
    struct descriptors used = list_descriptors();
    int file = open(path, O_WRONLY | O_CREAT, 0600);

    MUST(used.count && file >= 0);
    for (int i = 0; i < used.count; i++)
        MUST(dup2(file, used.numbers[i]) == used.numbers[i]);
    close(file);
}

static void enter_chroot(char *folder)
{
    struct descriptors used = list_descriptors();

    for (int i = 0; i < used.count; i++)
        MUST(!S_ISDIR(used.files[i].st_mode));
    MUST(chroot(folder) == 0 && chdir("/") == 0);
}

static void enter_new_network(char *unused)
{
    struct descriptors before = list_descriptors();

    (void)unused;
    MUST(before.count && unshare(CLONE_NEWNET) == 0);
    struct descriptors after = list_descriptors();
    for (int i = 0; i < before.count; i++)
        for (int j = 0; j < after.count; j++)
            MUST(!S_ISSOCK(after.files[j].st_mode) || before.files[i].st_ino != after.files[j].st_ino);
    MUST(system("ip link set lo up") == 0);
}

static void become_user(char *user)
{
    MUST(setuid((uid_t)strtol(user, NULL, 10)) == 0);
}

static void rename_file(char *names)
{
    const char *old = strsep(&names, " ");

    MUST(names && rename(old, names) == 0);
}

static void wait_for_writer(char *fifo)
{
    MUST(close(open(fifo, O_RDONLY)) == 0);
}

static const struct step {
    const char *name;
    void (*take)(char *arguments);
} steps[] = {{"socket", open_socket},         {"log", connect_to_self},
             {"daemonize", daemonize},        {"chroot", enter_chroot},
             {"claim", claim_numbers_in_use}, {"new-network", enter_new_network},
             {"setuid", become_user},         {"rename", rename_file},
             {"wait", wait_for_writer},       {0}};

int main(int argc, char **argv)
{
    close_all_but_standard();
    for (int i = 1; i < argc; i++) {
        char *arguments = argv[i];
        const char *name = strsep(&arguments, " ");
        const struct step *step = steps;
        while (step->name && strcmp(step->name, name) != 0)
            step++;
        MUST(step->name);
        step->take(arguments);
    }
    return EXIT_SUCCESS;
}
