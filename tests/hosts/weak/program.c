/* A program that asks by weak references whether there is a driver: in its code, in a constant and in a variable. */
#include <cuda.h>
#include <stdio.h>
#include <string.h>

#pragma weak cuLaunchKernel
#pragma weak cuStreamSynchronize
#pragma weak cuGraphLaunch

int library_sees_a_driver(void);

void *const constant = cuStreamSynchronize;
void *variable = cuGraphLaunch;

/* The permissions of its own pages and its library's, which must stay as the loader left them. */
static void print_permissions(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[4096]; fgets(line, sizeof line, maps);)
        if (strstr(strrchr(line, '/') ?: "", "weak")) printf("%.4s\n", strchr(line, ' ') + 1);
}

int main(void) {
    void *volatile const *stored = &constant;
    printf("%d %d %d %d\n", cuLaunchKernel != NULL, *stored != NULL, variable != NULL, library_sees_a_driver());
    print_permissions();
    if (cuLaunchKernel) printf("%d\n", cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}
