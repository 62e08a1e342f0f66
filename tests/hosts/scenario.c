#include "scenario.h"

#include <dirent.h>
#include <signal.h>
#include <time.h>

enum { FAILED = 99, TIMEOUT_SECONDS = 60 };

extern Scenario __start_scenarios[], __stop_scenarios[];
char **arguments;

void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: it is not so that %s\n", file, line, condition);
    _exit(FAILED);
}

bool variant_is(const char *name) { return arguments[0] && !strcmp(arguments[0], name); }

const char *built(const char *name) {
    static _Thread_local char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("BUILT"), name);
    return path;
}

int thread_count(void) {
    DIR *threads = opendir("/proc/self/task");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(threads));) count += entry->d_name[0] != '.';
    closedir(threads);
    return count;
}

bool has_a_region(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    bool found = false;
    for (char line[4096]; fgets(line, sizeof line, maps);) found |= strstr(line, "memfd:warpmeter") != NULL;
    fclose(maps);
    return found;
}

/* It uses SIGKILL, since a program whose threads all block SIGALRM would survive an alarm. */
static void start_timeout(void) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = TIMEOUT_SECONDS}, NULL));
}

int main(int count, char **all) {
    EXPECT(count >= 2);
    arguments = all + 2;
    start_timeout();
    setlinebuf(stdout);
    Scenario *scenario = __start_scenarios;
    while (strcmp(scenario->name, all[1])) EXPECT(++scenario < __stop_scenarios);
    scenario->run();
    return 0;
}
