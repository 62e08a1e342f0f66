/* One of a chain of libraries that each call the next. If RTLD_NEXT is resolved for the wrong caller, it finds itself.
 * */
#include <dlfcn.h>

int chain_depth(int above) {
    int (*next)(int) = dlsym(RTLD_NEXT, "chain_depth");
    return next && above < 10 ? next(above + 1) : above + 1;
}
