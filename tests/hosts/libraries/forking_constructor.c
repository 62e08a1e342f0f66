/* A library that forks as it is loaded, and so while its thread holds the loader's lock. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((constructor)) static void construct(void) {
    /* Other threads have time to start waiting for the lock. */
    usleep(100000);
    pid_t child = fork();
    if (child == 0) _exit(0);
    if (waitpid(child, NULL, 0) != child) abort();
}
