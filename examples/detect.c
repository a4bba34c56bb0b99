/* Prints the boxes in one frame of RGB bytes: ./detect HEIGHT WIDTH < frame. detect.py builds it. */

#include <stdio.h>
#include <stdlib.h>

#include "libdetector.h"

static detector_context *model;

static void stop(const char *complaint) {
    fprintf(stderr, "%s\n", complaint);
    exit(1);
}

static void check(int status) {
    if (status != DETECTOR_OK) stop(detector_error(model));
}

int main(int argc, char **argv) {
    if (argc != 3) stop("usage: detect HEIGHT WIDTH < frame");
    const int64_t shape[] = {atoi(argv[1]), atoi(argv[2]), 3};

    /* Once for each size of frame. */
    check(detector_create(&model));
    check(detector_set_shape(model, 0, shape, 3));
    check(detector_allocate(model));
    size_t bytes = detector_input(model, 0)->bytes, capacity = detector_output(model, 0)->capacity;
    unsigned char *frame = malloc(bytes);
    float (*boxes)[6] = malloc(capacity);
    if (!frame || !boxes) stop("out of memory");
    check(detector_bind_input(model, 0, frame, bytes));
    check(detector_bind_output(model, 0, boxes, capacity));

    /* Once for each frame. */
    if (fread(frame, 1, bytes, stdin) != bytes) stop("the frame is too short");
    check(detector_run(model));
    for (int i = 0; i < detector_output(model, 0)->shape[0]; i++)
        printf("%g %g %g %g %g %g\n", boxes[i][0], boxes[i][1], boxes[i][2], boxes[i][3], boxes[i][4], boxes[i][5]);

    detector_destroy(model);
    free(frame);
    free(boxes);
    return 0;
}
