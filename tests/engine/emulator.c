/* Runs exported models for emulator.py, one request after another, so that QEMU starts only once. */
#define _GNU_SOURCE

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* These turn the header's declarations into pointers, which each request aims at its own library. */
#define net_init (*init)
#define net_error (*error)
#define net_input (*input)
#define net_output (*output)
#define net_set_shape (*set_shape)
#define net_prepare (*prepare)
#define net_arena_bytes (*arena_bytes)
#define net_bind_input (*bind_input)
#define net_bind_output (*bind_output)
#define net_bind_arena (*bind_arena)
#define net_run (*run)
#define net_work_ (*work_)
#define net_dismiss_ (*dismiss_)
#include "net.h"

#define FIND(name) (*(void **)&name = dlsym(library, "net_" #name))

enum { FENCE = 1 << 16, MOST_BUFFERS = 1024 };

static struct { char *start; size_t bytes; } mappings[MOST_BUFFERS];
static int mapped, fence_after;

/* As Fence.empty. */
static void *fenced(size_t bytes) {
    size_t room = (bytes + FENCE - 1) / FENCE * FENCE;
    char *start = mmap(NULL, room + 2 * FENCE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *data;
    if (mapped == MOST_BUFFERS || start == MAP_FAILED) abort();
    if (room && mprotect(start + FENCE, room, PROT_READ | PROT_WRITE)) abort();
    mappings[mapped].start = start;
    mappings[mapped++].bytes = room + 2 * FENCE;
    data = start + FENCE + (fence_after ? room - bytes : 0);
    return memset(data, 0xFF, bytes);
}

static int64_t take_number(void) {
    int64_t number;
    if (fread(&number, sizeof number, 1, stdin) != 1) exit(0);
    return number;
}

static void *take(size_t *bytes) {
    void *data = fenced(*bytes = take_number());
    if (fread(data, 1, *bytes, stdin) != *bytes) exit(1);
    return data;
}

static void give_number(int64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void give(const void *data, size_t bytes) {
    give_number(bytes);
    fwrite(data, 1, bytes, stdout);
}

#include "answer.h"

static void serve(void *library) {
    int (*init_with)(net_context *, unsigned long, unsigned long);
    net_context *model = fenced(take_number());
    FIND(init), FIND(init_with), FIND(error), FIND(input), FIND(output), FIND(set_shape), FIND(prepare);
    FIND(arena_bytes), FIND(bind_input), FIND(bind_output), FIND(bind_arena), FIND(run);
    FIND(work_), FIND(dismiss_);

    answer(model, init ? init(model) : init_with(model, getauxval(AT_HWCAP), getauxval(AT_HWCAP2)));
    fflush(stdout);
}

int main(void) {
    for (;;) {
        size_t bytes;
        void *library;
        /* Libraries stay loaded, so that QEMU keeps what it has translated. */
        if (!(library = dlopen(take(&bytes), RTLD_NOW))) return fprintf(stderr, "%s\n", dlerror());
        fence_after = take_number();
        serve(library);
        while (mapped) mapped--, munmap(mappings[mapped].start, mappings[mapped].bytes);
    }
}
