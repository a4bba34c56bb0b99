/* Runs any exported model on raw files.
 *
 *     lissom compile examples/digits.onnx -o net.o
 *     cc -O2 -I. examples/run_model.c net.o -pthread -o run_model
 *     ./run_model [-t THREADS] [-n RUNS] INPUT[:1x128]... OUTPUT...
 *
 * There is a file for each input and each output. It holds the bare elements, as NumPy's tofile writes them.
 * An input with open sizes needs its shape after the colon.
 */
#define _DEFAULT_SOURCE /* for clock_gettime, and for huge pages in net_allocate */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef _WIN32
#include <windows.h>
#endif

#include "net.h"

enum { MOST_AXES = 32, FILES = NET_INPUT_COUNT + NET_OUTPUT_COUNT };

static net_context *model;

static void stop(const char *subject, const char *complaint) {
    fprintf(stderr, "%s: %s\n", subject, complaint);
    exit(1);
}

static void check(int status) {
    if (status == NET_OK) return;
    fprintf(stderr, "status %d: %s\n", status, net_error(model));
    exit(1);
}

/* Cuts ":1x128" off an argument, and gives it to the input. */
static void set_shape(int input, char *argument) {
    int64_t shape[MOST_AXES];
    int rank = 0;
    char *next = strrchr(argument, ':');
    if (!next || next[1] < '0' || next[1] > '9') return;
    *next = '\0';
    do shape[rank++] = strtoll(next + 1, &next, 10);
    while (*next == 'x' && rank < MOST_AXES);
    check(net_set_shape(model, input, shape, rank));
}

static void *aligned(void *block) {
    return (char *)block + (0 - (uintptr_t)block) % 64;
}

/* Memory for a tensor, aligned to 64 bytes. It replaces *block, which is what must be freed. */
static void *buffer_for(const net_tensor *tensor, void **block) {
    free(*block);
    if (!(*block = malloc(tensor->capacity + 64))) stop(tensor->name, "out of memory");
    return aligned(*block);
}

static void read_file(const char *path, void *data, size_t bytes) {
    FILE *file = fopen(path, "rb");
    if (!file) stop(path, "cannot be opened");
    if (fread(data, 1, bytes, file) != bytes || fgetc(file) != EOF) stop(path, "does not have the input's size");
    fclose(file);
}

static void write_file(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file)) stop(path, "cannot be written");
}

/* Binds an arena and outputs that are as large as the model asks for. */
static void make_room(void **outputs) {
    int i;
    check(net_allocate(model));
    for (i = 0; i < NET_OUTPUT_COUNT; i++) {
        const net_tensor *output = net_output(model, i);
        check(net_bind_output(model, i, buffer_for(output, &outputs[i]), output->capacity));
    }
}

static double now(void) {
#ifdef _WIN32
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
#endif
}

int main(int argc, char **argv) {
    void *buffers[FILES] = {0};
    int threads = NET_MAX_THREADS, runs = 1, i, axis, status;
    double fastest = 0;
    for (argc--, argv++; argc >= 2 && (!strcmp(*argv, "-t") || !strcmp(*argv, "-n")); argc -= 2, argv += 2)
        *(argv[0][1] == 't' ? &threads : &runs) = atoi(argv[1]);
    if (argc != FILES || runs < 1) stop("usage", "run_model [-t THREADS] [-n RUNS] INPUT[:1x128]... OUTPUT...");

    check(net_create(&model));
    check(net_set_threads(model, threads));
    for (i = 0; i < NET_INPUT_COUNT; i++) set_shape(i, argv[i]);
    make_room(buffers + NET_INPUT_COUNT);
    for (i = 0; i < NET_INPUT_COUNT; i++) {
        const net_tensor *input = net_input(model, i);
        read_file(argv[i], buffer_for(input, &buffers[i]), input->bytes);
        check(net_bind_input(model, i, aligned(buffers[i]), input->bytes));
    }

    for (i = 0; i < runs; i++) {
        double start = now(), seconds;
        /* Sizes that are data, and have no bound, may outgrow the buffers. */
        while ((status = net_run(model)) == NET_NEEDS_ROOM) make_room(buffers + NET_INPUT_COUNT);
        check(status);
        seconds = now() - start;
        if (i == 0 || seconds < fastest) fastest = seconds;
    }

    for (i = 0; i < NET_OUTPUT_COUNT; i++) {
        const net_tensor *output = net_output(model, i);
        write_file(argv[NET_INPUT_COUNT + i], aligned(buffers[NET_INPUT_COUNT + i]), output->bytes);
        printf("output %d: [", i);
        for (axis = 0; axis < output->rank; axis++) printf("%s%lld", axis ? ", " : "", (long long)output->shape[axis]);
        printf("]\n");
    }
    printf("fastest run: %.9f s\n", fastest);
    for (i = 0; i < FILES; i++) free(buffers[i]);
    net_destroy(model);
    return 0;
}
