/* A program that passes a descriptor, as a data loader's workers do, after many jobs of its user have run. */
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "gpu.h"

enum { AT_ONCE = 16 };

static bool can_pass_a_descriptor(void) {
    int ends[2];
    union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof(int))]; } control = {
        {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {
        .msg_iov = &(struct iovec){"x", 1}, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    memcpy(CMSG_DATA(&control.header), &(int){STDIN_FILENO}, sizeof(int));
    bool is_sent = sendmsg(ends[0], &message, 0) == 1;
    close(ends[0]), close(ends[1]);
    return is_sent;
}

/* Its arguments are the number of jobs, and `ulimit -n`. */
SCENARIO(pass_a_descriptor_after_jobs) {
    rlim_t limit = atoi(arguments[1]);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, limit}));
    for (int job = 0, status; job < atoi(arguments[0]) + AT_ONCE; job++) {
        if (job < atoi(arguments[0]) && fork() == 0) {
            Gpu gpu = start();
            launch(gpu.add, gpu.sum, NULL, 1);
            exit(0);
        }
        if (job >= AT_ONCE) EXPECT(wait(&status) > 0 && status == 0);
    }
    /* The limit on descriptors in flight is for each user, and other tests may briefly use it up. So this retries. */
    bool has_passed;
    for (int round = 0; !(has_passed = can_pass_a_descriptor()) && round < 1000; round++) usleep(10000);
    printf("passed: %d\n", has_passed);
}
