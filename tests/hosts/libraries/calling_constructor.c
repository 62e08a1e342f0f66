/* A library that calls the program back as it is loaded, and so while its thread holds the loader's lock. */
#include <stdlib.h>

__attribute__((constructor)) static void construct(void) {
    ((void (*)(void))strtoul(getenv("CONSTRUCTOR_CALLS"), NULL, 16))();
}
