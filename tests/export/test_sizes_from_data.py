"""Exported branches, loops, selections and random numbers."""

import numpy as np

import lissom
from engine.harness import noise
from export.programs import assert_same_bits, build_example, compile_model, run_c, run_example, save

START = "net_context *model; assert(!net_create(&model));"


def assert_as_loaded(path, calls, threads=1):
    compile_model(path, "--threads", threads)
    build_example()
    model = lissom.load(path, threads=threads)
    for arrays in calls:
        answers = list(model.run({x.name: array for x, array in zip(model.inputs, arrays, strict=True)}).values())
        assert_same_bits(run_example(arrays, [x.dtype for x in answers], "-n", 2), answers)


def test_a_bounded_output_gives_its_capacity_before_the_run_and_its_shape_after():
    text = """(float[1, 5, 4] boxes, float[1, 1, 5] scores) => (float[] y) {
        picks = NonMaxSuppression(boxes, scores, most, overlap, floor)
        which = Gather<axis = 1>(picks, two)
        kept = Gather<axis = 1>(boxes, which)
        y = Softmax(kept)
    }"""
    compile_model(save(text, most=np.int64([3]), overlap=np.float32([0.5]), floor=np.float32([0.5]), two=np.int64(2)))
    run_c(
        """
        static net_context context; static char arena[NET_ARENA_BYTES];
        net_context *model = &context;
        float boxes[20], scores[5] = {0, 1, 0, 1, 0}, y[NET_OUTPUT_0_CAPACITY / sizeof(float)];
        const net_tensor *output;
        for (int i = 0; i < 20; i++) boxes[i] = (float)i;
        assert(!net_init(model) && !net_bind_arena(model, arena, sizeof arena));
        output = net_output(model, 0);
        assert(output->capacity == 48 && output->bytes == 48 && output->shape[1] == 3 && sizeof y == 48);
        net_bind_input(model, 0, boxes, sizeof boxes), net_bind_input(model, 1, scores, sizeof scores);
        net_bind_output(model, 0, y, 32);
        assert(!net_run(model) && output->shape[1] == 2 && output->bytes == 32 && output->capacity == 48);
        scores[0] = scores[2] = 1;
        fails(net_run(model), NET_NEEDS_ROOM, "output 'y': 48 bytes are needed, but 32 are bound");
        net_bind_output(model, 0, y, sizeof y);
        assert(!net_run(model) && output->shape[1] == 3);
        scores[0] = scores[1] = scores[2] = scores[3] = 0;
        assert(!net_run(model) && output->shape[1] == 0 && output->bytes == 0);
        assert(!net_prepare(model) && output->bytes == 48);
        """,
        "-DNET_NO_HELPERS",
    )


def test_sizes_without_a_bound_ask_for_room():
    text = """(float[n, 64] x, int64 turns) => (float[] y, float[] z, float[] same) {
        grown, stack = Loop<body = b (int64 i, bool go, float[?, 64] a) => (bool on, float[] c, float[] d) {
            on = Identity(go)  e = Softmax(a)  c = Concat<axis = 0>(e, x)  d = ReduceMax(c, zero)
        }>(turns, "", x)
        y = Neg(grown)  z = Neg(stack)  same = Identity(z)
    }"""
    calls = [[noise((rows, 64)), np.array(turns)] for rows, turns in ((3, 0), (2, 5), (90, 40))]
    assert_as_loaded(save(text, zero=np.int64([0])), calls, threads=2)


def test_a_branch_and_a_counted_loop():
    text = """(float[n, 8] x, bool first) => (float[] y, float[] z) {
        last, y = Scan<num_scan_inputs = 1, body = b (float[8] h, float[8] row) => (float[] a, float[] c) {
            p = MatMul(row, w)  s = Add(h, p)  a = Tanh(s)  c = Identity(a)
        }>(start, x)
        z = If<then_branch = t () => (float[] d) { d = Concat<axis = 0>(x, y) },
               else_branch = e () => (float[] f) { f = Mul(y, last) }>(first)
    }"""
    calls = [[noise((rows, 8)), np.array(first)] for rows, first in ((5, True), (2, False), (0, True))]
    assert_as_loaded(save(text, w=noise((8, 8)), start=noise((8,))), calls)


def test_an_arm_that_these_shapes_rule_out_fails_when_it_is_taken():
    text = """(float[6] x, int64 rate) => (float[] y) { fast = Equal(rate, high)
        y = If<then_branch = t () => (float[] a) { a = Neg(x) },
               else_branch = e () => (float[] b) { [half] b = Add(x, three) }>(fast) }"""
    compile_model(save(text, high=np.int64(16000), three=noise((3,))))
    run_c(f"""{START}
        float x[6] = {{2}}, y[6]; int64_t rate = 16000;
        net_bind_input(model, 0, x, sizeof x), net_bind_input(model, 1, &rate, 8), net_bind_output(model, 0, y, 24);
        assert(!net_run(model) && y[0] == -2);
        rate = 8000;
        fails(net_run(model), NET_BAD_DATA, "the branch that is taken fails: Add 'half'");
        net_destroy(model);""")


def test_another_thread_stops_an_endless_loop():
    text = """(int64 turns) => (float[] y) {
        y = Loop<body = b (int64 i, bool go, float a) => (bool on, float c) {
            on = Identity(go)  c = Neg(a)
        }>(turns, "", one)
    }"""
    compile_model(save(text, one=np.float32(1)))
    with open("stopper.h", "w") as header:
        header.write("""#include <pthread.h>
            #include "net.h"
            static volatile int ended;
            static void *stopper(void *model) { while (!ended) net_stop((net_context *)model); return 0; }\n""")
    run_c(
        f"""{START}
        pthread_t thread; int64_t turns = INT64_MAX; float y;
        net_bind_input(model, 0, &turns, 8), net_bind_output(model, 0, &y, 4);
        pthread_create(&thread, 0, stopper, model);
        fails(net_run(model), NET_STOPPED, "stopped");
        ended = 1, turns = 3;
        pthread_join(thread, 0);
        assert(!net_run(model) && y == -1);
        net_destroy(model);""",
        headers=["stopper.h"],
    )


def test_random_numbers_follow_the_seed_and_go_on_from_run_to_run():
    compile_model(save("() => (float[] y) { y = RandomUniform<shape = [4]>() }"))
    run_c(f"""{START}
        float y[4], first[4];
        net_bind_output(model, 0, y, sizeof y);
        assert(!net_run(model));
        memcpy(first, y, sizeof y);
        assert(!net_run(model) && memcmp(first, y, sizeof y));
        net_seed(model, 7);
        assert(!net_run(model) && memcmp(first, y, sizeof y));
        net_seed(model, 0);
        assert(!net_run(model) && !memcmp(first, y, sizeof y));
        net_destroy(model);""")
