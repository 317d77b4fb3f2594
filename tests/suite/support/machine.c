// Preloaded into one process, to give it a clock and a resolver of its own. It makes no DNS query.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile int64_t *offset;

__attribute__((constructor)) static void map_offset(void) {
    int file = open(getenv("MACHINE_OFFSET"), O_RDONLY);
    offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
    close(file);
}

// As in a virtual machine whose host sleeps, only the wall clock moves.
int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (offset && clock == CLOCK_REALTIME) time->tv_sec += *offset;
    return result;
}

// A name with "hangs" in it gets no answer for two minutes. Every other is 127.0.0.1.
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    if (name && strstr(name, "hangs")) {
        int log = open(getenv("MACHINE_LOOKUPS"), O_WRONLY | O_APPEND);
        dprintf(log, "%s\n", name);
        close(log);
        sleep(120);
        return EAI_AGAIN;
    }
    typeof(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo numeric = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    return real("127.0.0.1", service, &numeric, found);
}
