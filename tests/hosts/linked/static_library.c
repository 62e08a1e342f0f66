/* A library that was linked statically: the executable holds its image, and makes its calls of the driver. */
#include "gpu.h"

__asm__(".section .rodata; .balign 8; image: .incbin \"static_library.cubin\"; image_end: .text");
extern const char image[] __attribute__((visibility("hidden"))), image_end[] __attribute__((visibility("hidden")));

/* Its arguments are where the library keeps its image, and the kernels to launch. Then the program launches its own. */
SCENARIO(static_library) {
    Gpu gpu = start();
    size_t bytes = image_end - image;
    void *copy = variant_is("heap") ? memcpy(malloc(bytes), image, bytes) : NULL;
    CUlibrary library;
    CHECK(cuLibraryLoadData(&library, copy ?: image, NULL, NULL, 0, NULL, NULL, 0));
    free(copy);
    for (char **name = arguments + 1; *name; name++) {
        CUkernel kernel;
        CHECK(cuLibraryGetKernel(&kernel, library, *name));
        launch((CUfunction)kernel, gpu.sum, NULL, 3);
    }
    launch(gpu.add, gpu.sum, NULL, 3);
    finish(gpu.sum);
}
