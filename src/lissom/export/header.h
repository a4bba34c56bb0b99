/* A model compiled by Lissom for @target@.
 * This header belongs to the object or library that was written with it, and to no other.
 *
 *     net_context *model;
 *     int status = net_create(&model);
 *     // Only if sizes are open: net_set_shape for each such input, and then net_allocate.
 *     if (!status) status = net_bind_input(model, 0, x, sizeof x);
 *     if (!status) status = net_bind_output(model, 0, y, sizeof y);
 *     if (!status) status = net_run(model);
 *     if (status) puts(net_error(model));
 *     net_destroy(model);
 *
 * A context serves one caller at a time. Any number of contexts may run at once, and they share the weights.
 * Names that end in an underscore are not for callers.
 */
#ifndef NET_LISSOM_H_
#define NET_LISSOM_H_

#include <stddef.h>
#include <stdint.h>
@if hwcaps
#include <sys/auxv.h>
@end

/* Sizes in bytes are defined where no open size affects them. A quantised tensor has a scale and a zero point:
 * real = (stored - zero point) * scale. An output with a count of labels is described at net_label. */
@constants@

#ifdef __cplusplus
extern "C" {
#endif

/* Every function that returns an int returns one of these. */
enum net_status {
    NET_OK = @OK@,
    NET_UNSUPPORTED_CPU = @UNSUPPORTED_CPU@, /* This CPU lacks instructions that the model was compiled to use. */
    NET_BAD_ARGUMENT = @BAD_ARGUMENT@,    /* No such input or output, or a count of threads out of range. */
    NET_BAD_SHAPE = @BAD_SHAPE@,       /* The inputs' shapes are not set, or do not fit the model or each other. */
    NET_BAD_BUFFER = @BAD_BUFFER@,      /* An input, an output or the arena is not bound, or is too small. */
    NET_BAD_DATA = @BAD_DATA@,        /* An input holds what the model cannot take, such as an index out of range. */
    NET_NO_RESOURCES = @NO_RESOURCES@,    /* The system refused memory or a thread. */
    NET_NEEDS_ROOM = @NEEDS_ROOM@,      /* A size that is data has outgrown the arena or an output. See net_run. */
    NET_STOPPED = @STOPPED@          /* The run was ended by net_stop. */
};

/* The numbers are ONNX's. A bool is one byte. */
enum net_dtype {
@dtypes@
};

/* An input or output. Its elements lie in row-major order, without gaps. Where an output's size is data, net_prepare
 * gives the most that it can be, or -1 if there is no limit, and net_run then gives the real shape and bytes. */
typedef struct net_tensor {
    const char *name;@pad@     /* UTF-8 */
    const int64_t *shape;@pad@ /* An open size starts as -1. An output's follow the inputs' in net_prepare. */
    size_t bytes;@pad@         /* Right once net_prepare has succeeded. */
    int32_t dtype;
    int32_t rank;
    size_t capacity;@pad@      /* The bytes to bind: enough for any data, or else for all the runs with these shapes so far. */
} net_tensor;

/* All that changes, the model's state included. It must not be copied or moved after net_init. */
typedef struct net_context {
    const char *error_;@pad@
    void *arena_;@pad@
    struct net_pool_ *pool_;@pad@
    void (*signal_)(struct net_context *, int);@pad@
    int (*yield_)(void);@pad@
    int64_t threads_;
    int64_t words_[@words@];
} net_context;

/* Starts a context in the caller's memory, and checks the CPU. If no size is open, it also calls net_prepare. */
@if not hwcaps
int net_init(net_context *context);
@end
@if hwcaps
int net_init_with(net_context *context, unsigned long hwcap, unsigned long hwcap2);
static inline int net_init(net_context *context) {
    return net_init_with(context, getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
}
@end

/* What went wrong in the context's latest call that failed. The text lasts until the next one that fails. */
const char *net_error(const net_context *context);

/* These point into the context, and are NULL if there is no such input or output. */
const net_tensor *net_input(const net_context *context, int index);
const net_tensor *net_output(const net_context *context, int index);

/* A label of an output, or NULL if there is no such label. Where the model gives strings, the output holds their
 * indices as int64. Where it gives a map of scores for each row, the output is a matrix, with a column for each label.
 * The text is UTF-8, is decimal for an integer, and ends in a NUL. It may hold others, so its length goes to *bytes,
 * unless that is NULL. */
const char *net_label(const net_context *context, int output, int64_t index, size_t *bytes);

/* Gives an input's whole shape, for this run and later ones. Sizes that are not open must be as they are. */
int net_set_shape(net_context *context, int input, const int64_t *shape, int rank);

/* Checks the inputs' shapes against the model, and works out the sizes of the outputs and the arena. */
int net_prepare(net_context *context);

/* The working memory that a run needs, or 0 until net_prepare has accepted the shapes. It keeps nothing between
 * runs, so contexts that never run at once may share it. */
size_t net_arena_bytes(const net_context *context);

/* These lend memory for all later runs. Buffers must be aligned for their elements, and are fastest aligned to 64
 * bytes. Neither an output nor the arena may overlap any other buffer. The sizes are checked by net_run. */
int net_bind_input(net_context *context, int index, const void *data, size_t bytes);
int net_bind_output(net_context *context, int index, void *data, size_t bytes);
int net_bind_arena(net_context *context, void *data, size_t bytes);

/* Computes the outputs; it never allocates. After a failure they hold anything, and the state is as before.
 * NET_NEEDS_ROOM has raised net_arena_bytes or an output's capacity: bind that much, and run again. */
int net_run(net_context *context);

/* Ends the run that is under way after its current step. Any thread or signal handler may call it. */
void net_stop(net_context *context);

/* Puts a stateful model's state back as it began, and its random numbers back to their start. */
void net_reset(net_context *context);

/* Picks the sequence of the random operators to which the model gives no seed. A context starts with seed 0. */
void net_seed(net_context *context, uint64_t seed);
@if threads

/* A worker's loop, which returns once the context has been idle for some milliseconds, or on being dismissed. */
void net_work_(net_context *context, int thread);
void net_dismiss_(net_context *context);
@end

#ifdef __cplusplus
}
#endif

/* All that needs the C library follows. Define NET_NO_HELPERS to leave it out. */
#ifndef NET_NO_HELPERS

#include <stdlib.h>
#ifdef __linux__
#include <sys/mman.h>
#endif
@if threads and not windows
#include <pthread.h>
#include <sched.h>
@end
@if threads and windows
#include <process.h>
@end

#ifdef __cplusplus
extern "C" {
#endif

static inline int net_fail_(net_context *context, int status, const char *error) {
    context->error_ = error;
    return status;
}

/* Calls net_prepare, and binds an arena from malloc. Call it again after a change of shapes. It keeps its arena if
 * that is large enough. Only net_destroy frees the arena, so this is for contexts from net_create. */
static inline int net_allocate(net_context *context) {
    const size_t huge_page = (size_t)2 << 20;
    int status = net_prepare(context);
    size_t bytes = net_arena_bytes(context), boundary = bytes < huge_page / 4 ? 64 : huge_page;
    /* The block starts with the arena's size and its offset. */
    size_t *block = (size_t *)context->arena_;
    if (status) return status;
    if (!block || block[0] < bytes) {
        bytes += (0 - bytes) % boundary;
        block = (size_t *)malloc(bytes + boundary + 2 * sizeof *block);
        if (!block) return net_fail_(context, NET_NO_RESOURCES, "there is no memory for the arena");
        free(context->arena_);
        context->arena_ = block;
        block[0] = bytes;
        block[1] = 2 * sizeof *block + (0 - (uintptr_t)(block + 2)) % boundary;
#if defined(__linux__) && defined(MADV_HUGEPAGE)
        if (boundary == huge_page) madvise((char *)block + block[1], bytes, MADV_HUGEPAGE);
#endif
    }
    return net_bind_arena(context, (char *)block + block[1], block[0]);
}

@if threads and not windows
struct net_pool_ {
    pthread_mutex_t lock;
    pthread_cond_t alarm;
    pthread_t workers[NET_MAX_THREADS];
    int started, seated, busy, closed;
};

static inline void net_serve_(net_context *context);
static inline void *net_begin_(void *context) { net_serve_((net_context *)context); return NULL; }
static inline int net_start_(net_context *context, struct net_pool_ *pool) {
    return !pthread_create(&pool->workers[pool->started], NULL, net_begin_, context);
}
static inline void net_join_(pthread_t worker) { pthread_join(worker, NULL); }
static inline int net_yield_(void) { return sched_yield(); }
static inline void net_lock_(struct net_pool_ *pool) { pthread_mutex_lock(&pool->lock); }
static inline void net_unlock_(struct net_pool_ *pool) { pthread_mutex_unlock(&pool->lock); }
static inline void net_sleep_(struct net_pool_ *pool) { pthread_cond_wait(&pool->alarm, &pool->lock); }
static inline void net_wake_(struct net_pool_ *pool) { pthread_cond_broadcast(&pool->alarm); }

static inline struct net_pool_ *net_new_pool_(void) {
    struct net_pool_ *pool = (struct net_pool_ *)calloc(1, sizeof *pool);
    if (!pool) return NULL;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->alarm, NULL);
    return pool;
}

static inline void net_free_pool_(struct net_pool_ *pool) {
    pthread_cond_destroy(&pool->alarm);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

@end
@if threads and windows
/* As in windows.h, whose macros would reach every file that includes this one. */
struct _RTL_SRWLOCK;
struct _RTL_CONDITION_VARIABLE;
__declspec(dllimport) void AcquireSRWLockExclusive(struct _RTL_SRWLOCK *);
__declspec(dllimport) void ReleaseSRWLockExclusive(struct _RTL_SRWLOCK *);
__declspec(dllimport) void WakeAllConditionVariable(struct _RTL_CONDITION_VARIABLE *);
__declspec(dllimport) int SleepConditionVariableSRW(
    struct _RTL_CONDITION_VARIABLE *, struct _RTL_SRWLOCK *, unsigned long, unsigned long);
__declspec(dllimport) unsigned long WaitForSingleObject(void *, unsigned long);
__declspec(dllimport) int CloseHandle(void *);
__declspec(dllimport) int SwitchToThread(void);

/* A lock and a condition variable are one word each, which starts as 0. */
struct net_pool_ {
    void *lock, *alarm, *workers[NET_MAX_THREADS];
    int started, seated, busy, closed;
};

static inline void net_serve_(net_context *context);
static inline unsigned net_begin_(void *context) { net_serve_((net_context *)context); return 0; }
static inline int net_start_(net_context *context, struct net_pool_ *pool) {
    return (pool->workers[pool->started] = (void *)_beginthreadex(NULL, 0, net_begin_, context, 0, NULL)) != NULL;
}
static inline void net_join_(void *worker) { WaitForSingleObject(worker, ~0ul); CloseHandle(worker); }
static inline int net_yield_(void) { return SwitchToThread(); }
static inline void net_lock_(struct net_pool_ *pool) { AcquireSRWLockExclusive((struct _RTL_SRWLOCK *)&pool->lock); }
static inline void net_unlock_(struct net_pool_ *pool) { ReleaseSRWLockExclusive((struct _RTL_SRWLOCK *)&pool->lock); }
static inline void net_sleep_(struct net_pool_ *pool) {
    struct _RTL_SRWLOCK *lock = (struct _RTL_SRWLOCK *)&pool->lock;
    SleepConditionVariableSRW((struct _RTL_CONDITION_VARIABLE *)&pool->alarm, lock, ~0ul, 0);
}
static inline void net_wake_(struct net_pool_ *pool) {
    WakeAllConditionVariable((struct _RTL_CONDITION_VARIABLE *)&pool->alarm);
}
static inline struct net_pool_ *net_new_pool_(void) { return (struct net_pool_ *)calloc(1, sizeof(struct net_pool_)); }
static inline void net_free_pool_(struct net_pool_ *pool) { free(pool); }

@end
@if threads
static inline void net_signal_(net_context *context, int busy) {
    struct net_pool_ *pool = context->pool_;
    net_lock_(pool);
    pool->busy = busy;
    if (busy) net_wake_(pool);
    net_unlock_(pool);
}

static inline void net_serve_(net_context *context) {
    struct net_pool_ *pool = context->pool_;
    int thread;
    net_lock_(pool);
    thread = ++pool->seated;
    while (!pool->closed) {
        if (!pool->busy) net_sleep_(pool);
        if (pool->closed) break;
        net_unlock_(pool);
        net_work_(context, thread);
        net_lock_(pool);
    }
    net_unlock_(pool);
}

static inline void net_close_pool_(net_context *context) {
    struct net_pool_ *pool = context->pool_;
    if (!pool) return;
    net_lock_(pool);
    pool->closed = 1;
    net_wake_(pool);
    net_unlock_(pool);
    net_dismiss_(context);
    while (pool->started) net_join_(pool->workers[--pool->started]);
    net_free_pool_(pool);
    context->pool_ = NULL;
    context->threads_ = 1;
}

static inline int net_open_pool_(net_context *context, int threads) {
    struct net_pool_ *pool = net_new_pool_();
    if (!pool) return 0;
    context->pool_ = pool;
    context->signal_ = net_signal_;
    context->yield_ = net_yield_;
    context->threads_ = threads;
    while (pool->started < threads - 1 && net_start_(context, pool)) pool->started++;
    return pool->started == threads - 1;
}

@end
/* Runs on this many threads from now on, the caller's included: from 1, as a context starts, to NET_MAX_THREADS.
 * The count never changes a result. 1 ends the workers, which must happen before the context's memory goes. */
static inline int net_set_threads(net_context *context, int threads) {
    if (threads < 1 || threads > NET_MAX_THREADS)
        return net_fail_(context, NET_BAD_ARGUMENT, "the threads must number from 1 to what --threads gave");
@if threads
    net_close_pool_(context);
    if (threads > 1 && !net_open_pool_(context, threads)) {
        net_close_pool_(context);
        return net_fail_(context, NET_NO_RESOURCES, "the system grants no more threads");
    }
@end
    return NET_OK;
}

/* Makes a context with malloc and starts it. If no size is open, it also calls net_allocate. Even after a failure,
 * the context is fit for net_error and must go to net_destroy. */
static inline int net_create(net_context **context) {
    int status;
    *context = (net_context *)malloc(sizeof **context);
    if (!*context) return NET_NO_RESOURCES;
    status = net_init(*context);
    return status || !net_arena_bytes(*context) ? status : net_allocate(*context);
}

/* Ends a context from net_create, with its threads and the arena from net_allocate. NULL is allowed. */
static inline void net_destroy(net_context *context) {
    if (!context) return;
    net_set_threads(context, 1);
    free(context->arena_);
    free(context);
}

#ifdef __cplusplus
}
#endif

#endif
#endif
