/* Launches one kernel of an image. */
#include "gpu.h"

/* Its arguments are the image's path and the kernel's name. */
SCENARIO(launch_from_file) {
    CUmodule module;
    enter_primary(0);
    Sum *sum = new_sum();
    CHECK(cuModuleLoad(&module, arguments[0]));
    launch(function_named(module, arguments[1]), sum, NULL, 3);
    finish(sum);
}
