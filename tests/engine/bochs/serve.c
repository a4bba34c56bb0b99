/* Answers one request for the model that it is linked with. The request follows the program in memory. */
#define NET_NO_HELPERS
#include "net.h"

enum { PAGE = 4096, FENCE = 16 * PAGE, PRESENT_WRITABLE = 3 };

/* The linker places these. */
extern char request[], REPLY[], HEAP[], MEMORY[];
extern uint64_t PAGE_TABLES[];

static char *taken = request, *given = REPLY, *top = HEAP;
static int fence_after;

/* An emulated instruction costs the same at any width, so these move words where they can. */
static void copy(void *to, const void *from, size_t bytes) {
    size_t words = bytes / 8;
    __asm__ volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(words) : : "memory");
    for (size_t i = 0; i < bytes % 8; i++) ((char *)to)[i] = ((const char *)from)[i];
}

static size_t strlen(const char *text) { return *text ? 1 + strlen(text + 1) : 0; }

static void poison(void *page) {
    size_t words = PAGE / 8;
    __asm__ volatile("rep stosq" : "+D"(page), "+c"(words) : "a"(~0ull) : "memory");
}

static void map(char *page, int access) {
    PAGE_TABLES[(uintptr_t)page / PAGE] = (uintptr_t)page | access;
    __asm__ volatile("invlpg (%0)" : : "r"(page) : "memory");
}

/* As Fence.empty. */
static void *fenced(size_t bytes) {
    char *start = top += FENCE;
    if (start + bytes + FENCE > MEMORY) __builtin_trap();
    for (; top < start + bytes; top += PAGE) map(top, PRESENT_WRITABLE), poison(top);
    return fence_after ? top - bytes : start;
}

static int64_t take_number(void) {
    int64_t number;
    copy(&number, taken, sizeof number);
    taken += sizeof number;
    return number;
}

static void *take(size_t *bytes) {
    void *data = fenced(*bytes = take_number());
    copy(data, taken, *bytes);
    taken += *bytes;
    return data;
}

static void append(const void *data, size_t bytes) {
    if (given + bytes > HEAP) __builtin_trap();
    copy(given, data, bytes);
    given += bytes;
}

static void give_number(int64_t number) { append(&number, sizeof number); }

static void give(const void *data, size_t bytes) {
    give_number(bytes);
    append(data, bytes);
}

static void wake_nobody(net_context *context, int busy) {}
static int yield_to_nobody(void) { return 0; }

/* There is one core. The tasks are dealt out to a whole team, and the caller steals the others' shares. */
static int net_set_threads(net_context *model, int threads) {
    model->threads_ = threads, model->signal_ = wake_nobody, model->yield_ = yield_to_nobody;
    return NET_OK;
}

#include "../answer.h"

/* Returns the reply's length. */
size_t serve(void) {
    net_context *model;
    fence_after = take_number();
    model = fenced(take_number());
    answer(model, net_init(model));
    while (top > HEAP) map(top -= PAGE, 0);
    return given - REPLY;
}
