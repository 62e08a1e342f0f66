/* A library that has one of the driver's names. The function gives its own address. */
static void *launch(void) { return launch; }

void *cuLaunchKernel(void) __attribute__((alias("launch")));
