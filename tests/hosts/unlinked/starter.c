/* A launcher. When linked statically it never loads the library, but its child still inherits LD_PRELOAD. */
#include "../scenario.h"

SCENARIO(start_a_job) {
    puts("starting");
    CHECK(execl(built("linked"), "linked", "launch_times", "3", NULL));
}
