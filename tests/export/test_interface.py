"""The C interface, as a C program sees it."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import lissom
from engine.harness import noise
from engine.toolchain import ARM, X86, call, tool
from export.programs import (
    STRICT,
    build_example,
    classifier,
    compile_model,
    example_arguments,
    lookup,
    run_c,
    save,
    save_tflite,
)
from formats.tflite.builder import Model, Subgraph, constant, fed, op

SANITISED = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
HOSTILE = ['*/ #error "out" /*', "line\\\nbreak??/", "@words@ net_run\r", "größe\u202e{0}%s", "nul\0byte", "x" * 5000]


def test_inputs_and_outputs_describe_themselves():
    compile_model(lookup())
    run_c("""
        net_context *model;
        const int64_t three[] = {3}, three_rows[] = {3, 4};
        const net_tensor *ids, *y;
        assert(net_create(&model) == NET_OK && !*net_error(model));
        ids = net_input(model, 0), y = net_output(model, 0);
        assert(NET_INPUT_COUNT == 2 && NET_OUTPUT_COUNT == 1 && NET_STATE_BYTES == 0);
        assert(!net_input(model, 2) && !net_input(model, -1) && !net_output(model, 1));
        assert(!strcmp(ids->name, "ids") && ids->dtype == NET_INT64 && ids->rank == 1 && ids->shape[0] == -1);
        assert(!strcmp(y->name, "y") && y->dtype == NET_FLOAT32 && y->rank == 2);
        assert(y->shape[0] == -1 && y->shape[1] == 4 && net_arena_bytes(model) == 0);
        assert(!net_set_shape(model, 0, three, 1) && !net_set_shape(model, 1, three_rows, 2) && !net_prepare(model));
        assert(y->shape[0] == 3 && y->bytes == 48 && ids->bytes == 24 && net_arena_bytes(model) > 0);
        net_destroy(model);
        net_destroy(NULL);
        assert(strstr(net_error(NULL), "no memory"));
    """)


def test_every_mistake_gets_a_status_and_leaves_the_context_usable():
    compile_model(lookup())
    body = """
        net_context *model;
        int64_t ids[] = {4, INT64_MIN}, shape[] = {2, 5};
        float offsets[8] = {0}, y[8];
        assert(!net_create(&model));
        fails(net_run(model), NET_BAD_SHAPE, "input 'ids': the shape has not been set");
        fails(net_set_shape(model, 2, shape, 1), NET_BAD_ARGUMENT, "there is no input 2: the model has 2");
        fails(net_bind_output(model, -1, y, 0), NET_BAD_ARGUMENT, "there is no output -1");
        fails(net_set_threads(model, 2), NET_BAD_ARGUMENT, "threads");
        fails(net_set_shape(model, 0, shape, 2), NET_BAD_SHAPE, "input 'ids': the rank must be 1, not 2");
        fails(net_set_shape(model, 1, shape, 2), NET_BAD_SHAPE, "input 'offsets': axis 1 cannot have size 5");
        shape[0] = -1, shape[1] = 4;
        fails(net_set_shape(model, 1, shape, 2), NET_BAD_SHAPE, "axis 0 cannot have size -1");
        shape[0] = (int64_t)1 << 61;
        assert(!net_set_shape(model, 0, shape, 1) && !net_set_shape(model, 1, shape, 2));
        fails(net_allocate(model), NET_BAD_SHAPE, "more memory than");
        shape[0] = 2;
        assert(!net_set_shape(model, 0, shape, 1));
        fails(net_prepare(model), NET_BAD_SHAPE, "sizes 2 and 2305843009213693952 do not broadcast");
        assert(!net_set_shape(model, 1, shape, 2));
        fails(net_run(model), NET_BAD_BUFFER, "the arena");
        assert(!net_allocate(model) && !net_bind_input(model, 0, NULL, sizeof ids));
        fails(net_run(model), NET_BAD_BUFFER, "input 'ids': 16 bytes are needed, but 0 are bound");
        assert(!net_bind_input(model, 0, ids, sizeof ids) && !net_bind_input(model, 1, offsets, sizeof offsets));
        assert(!net_bind_output(model, 0, y, sizeof y - 1));
        fails(net_run(model), NET_BAD_BUFFER, "output 'y': 32 bytes are needed, but 31 are bound");
        assert(!net_bind_output(model, 0, y, sizeof y));
        fails(net_run(model), NET_BAD_DATA, "index -9223372036854775808 is out of range for an axis of length 5");
        ids[1] = 1;
        assert(!net_run(model) && y[0] == 16 && y[7] == 7);
        net_destroy(model);
    """
    run_c(body, *SANITISED)


def test_the_caller_may_supply_all_memory():
    path, x = classifier(), np.full((1, 3, 20, 20), 0.5, "f4")
    compile_model(path)
    body = f"""
        static net_context model;
        static char arena[NET_ARENA_BYTES + 1];
        static float x[NET_INPUT_0_BYTES / 4], y[NET_OUTPUT_0_BYTES / 4], features[NET_OUTPUT_1_BYTES / 4];
        for (int i = 0; i < 1200; i++) x[i] = 0.5f;
        assert(!net_init(&model) && net_arena_bytes(&model) == NET_ARENA_BYTES);
        net_bind_arena(&model, arena + 1, NET_ARENA_BYTES);
        net_bind_input(&model, 0, x, sizeof x);
        net_bind_output(&model, 0, y, sizeof y);
        net_bind_output(&model, 1, features, sizeof features);
        assert(!net_run(&model) && y[9] == {float(lissom.load(path)(x)[0][0, 9]).hex()});
    """
    run_c(body, "-DNET_NO_HELPERS")
    assert "alloc" not in call(tool("nm", "binutils"), "main")


def test_weights_are_read_only_and_aligned():
    compile_model(classifier())
    symbols = [line.split() for line in call(tool("nm", "binutils"), "net.o").splitlines()]
    assert [(int(address, 16) % 64, kind) for address, kind, name in symbols if name == "weights"] == [(0, "r")]
    sections = [line.split()[0] for line in call("size", "-A", "net.o").splitlines() if line.startswith(".")]
    assert not {".data", ".bss"} & set(sections)


def test_each_context_has_its_own_state_and_reset_restores_it():
    def handle():
        return op("VAR_HANDLE", out="resource", container="", shared_name="total")

    first = op("ASSIGN_VARIABLE", handle(), constant([10.0, 20.0]), out=[])
    start = op("CALL_ONCE", out=[], init_subgraph_index=Subgraph([], effects=[first]))
    before = op("READ_VARIABLE", handle(), out="float32")
    after = op("ADD", before, op("GATHER", constant([1.0, 2.0]), fed(2, dtype="int32")))
    compile_model(save_tflite(Model([before, after], effects=[start, op("ASSIGN_VARIABLE", handle(), after, out=[])])))
    body = """
        net_context *models[2];
        int32_t picks[] = {0, 1};
        float before[2], after[2];
        assert(NET_INPUT_COUNT == 1 && NET_OUTPUT_COUNT == 2 && NET_STATE_BYTES == 8);
        for (int i = 0; i < 2; i++) {
            assert(!net_create(&models[i]) && !net_bind_input(models[i], 0, picks, 8));
            assert(!net_bind_output(models[i], 0, before, 8) && !net_bind_output(models[i], 1, after, 8));
        }
        for (int run = 0; run < 3; run++)
            assert(!net_run(models[0]) && before[0] == 10 + run && after[1] == 22 + 2 * run);
        picks[1] = 2;
        assert(net_run(models[0]) == NET_BAD_DATA);
        picks[1] = 1;
        assert(!net_run(models[1]) && before[0] == 10);
        assert(!net_run(models[0]) && before[0] == 13);
        net_reset(models[1]);
        assert(!net_run(models[1]) && before[0] == 10 && after[1] == 22);
        net_destroy(models[0]), net_destroy(models[1]);
    """
    run_c(body, *SANITISED)


def test_threads_come_and_go_while_the_arena_grows():
    compile_model(classifier(1, "side"), "--threads", 3)
    body = """
        net_context *model;
        static float x[3 * 90 * 90], y[2][10], features[36 * 88 * 88];
        const struct timespec pause = {0, 50000000};
        for (int i = 0; i < 3 * 90 * 90; i++) x[i] = (float)(i % 7);
        assert(!net_create(&model));
        net_bind_input(model, 0, x, sizeof x), net_bind_output(model, 1, features, sizeof features);
        for (int side = 10; side <= 90; side += 40) {
            const int64_t shape[] = {1, 3, side, side};
            assert(!net_set_shape(model, 0, shape, 4) && !net_allocate(model));
            assert(!net_set_threads(model, 1) && !net_bind_output(model, 0, y[0], 40) && !net_run(model));
            assert(!net_set_threads(model, 2) && !net_set_threads(model, 3) && !net_bind_output(model, 0, y[1], 40));
            for (int run = 0; run < 6; run++) {
                memset(y[1], 0, 40);
                assert(!net_run(model) && !memcmp(y[0], y[1], 40));
                if (run == 2) nanosleep(&pause, NULL);
            }
        }
        fails(net_set_threads(model, 4), NET_BAD_ARGUMENT, "threads");
        net_destroy(model);
    """
    run_c(body, "-D_DEFAULT_SOURCE", *SANITISED)


def test_two_models_in_one_program():
    for name, operator in (("twice", "Add"), ("Square", "Mul")):
        path = save(f"(float[1] x) => (float[] y) {{ y = {operator}(x, x) }}")
        compile_model(path, "--name", name, "--threads", 2, output=f"{operator}.o")
    body = """
        twice_context *twice;
        Square_context *square;
        float x = 3, y, z;
        assert(twice_create(&twice) == TWICE_OK && Square_create(&square) == SQUARE_OK);
        twice_bind_input(twice, 0, &x, 4), twice_bind_output(twice, 0, &y, 4);
        Square_bind_input(square, 0, &y, 4), Square_bind_output(square, 0, &z, 4);
        assert(!twice_run(twice) && !Square_run(square) && z == 36);
    """
    run_c(body, headers=["Add.h", "Mul.h", "Add.h"], objects=["Add.o", "Mul.o"])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("language", ["c99", "c17", "c++11", "c++20"])
def test_the_header_compiles_cleanly(language, threads):
    compile_model(
        save("(float[2] x) => (int8[] y) { y = QuantizeLinear(x, s, z) }", s=np.array(0.5, "f4"), z=np.array(-3, "i1")),
        "--threads",
        threads,
    )
    compiler, source = (tool("g++", "g++"), "main.cpp") if "++" in language else (tool("gcc", "gcc"), "main.c")
    Path(source).write_text("""#include "net.h"
        int main(void) {
            net_context *model;
            int status = net_create(&model);
            net_destroy(model);
            return status || NET_OUTPUT_0_SCALE < 0.5f || 1 -NET_OUTPUT_0_ZERO_POINT != 4;
        }\n""")
    warnings = [*STRICT, "-Wshadow", "-Wundef", "-Wcast-qual", "-Wconversion"]
    call(compiler, f"-std={language}", *warnings, "-O2", source, "net.o", "-pthread", "-o", "main")
    call("./main")


def test_hostile_names_stay_text():
    def tensor(name):
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [name])

    node = onnx.helper.make_node("Sum", HOSTILE, ["/*"], name="{} */\x01" + HOSTILE[0] + HOSTILE[-1])
    graph = onnx.helper.make_graph([node], HOSTILE[0], list(map(tensor, HOSTILE)), [tensor("/*")])
    onnx.save(onnx.helper.make_model(graph), "model.onnx")
    compile_model("model.onnx")
    body = """
        net_context *model;
        assert(!net_create(&model));
        for (int i = 0; i < NET_INPUT_COUNT; i++) {
            const int64_t size = 2 + i;
            fwrite(net_input(model, i)->name, 1, strlen(net_input(model, i)->name) + 1, fopen("names", "a"));
            fflush(NULL);
            fails(net_prepare(model), NET_BAD_SHAPE, "the shape has not been set");
            assert(!net_set_shape(model, i, &size, 1));
        }
        fails(net_prepare(model), NET_BAD_SHAPE, "sizes 2 and 3 do not broadcast");
    """
    run_c(body, headers=["net.h", "stdio.h"])
    assert Path("names").read_bytes().decode().split("\0")[:-1] == [name.replace("\0", r"\x00") for name in HOSTILE]
    assert all(line.isprintable() for line in Path("net.h").read_text("ascii").split("\n"))


@pytest.mark.parametrize(
    ("architecture", "compiled_for", "run_on", "lacks"),
    [
        (X86, "x86-64-v2", "qemu64", "ssse3"),
        (X86, "x86-64-v3", "Nehalem", "fma"),
        (X86, "x86-64-v3", "max,-avx2", "avx2"),
        (X86, "sandybridge", "max,-xsave", "avx"),
        (X86, "x86-64-v4", "max,-avx512f", "avx512f"),
        (X86, "x86-64-v3", "max", None),
        (X86, "x86-64", "qemu64", None),
        (ARM, "neoverse-n1", "cortex-a53", "lse"),
        (ARM, "neoverse-v1", "neoverse-n1", "complxnum"),
        (ARM, "neoverse-v1", "max", None),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_a_missing_feature_is_a_status(architecture, compiled_for, run_on, lacks):
    compile_model(classifier(), "--target", architecture.triple, "--cpu", compiled_for)
    build_example(architecture=architecture)
    command = [*architecture.qemu(run_on), "./example", *example_arguments([noise((1, 3, 20, 20))], 2)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == (1 if lacks else 0), result.stderr
    if lacks:
        assert (
            f"status 1: the model was compiled for {compiled_for}, but this CPU or system lacks {lacks}\n"
            in result.stderr
        )


def test_a_caller_who_ignores_that_status_gets_it_again():
    compile_model(classifier(), "--target", X86.triple, "--cpu", "x86-64-v3")
    Path("main.c").write_text("""#include "net.h"
        int main(void) {
            net_context *model;
            net_create(&model);
            net_reset(model);
            return net_allocate(model) != NET_UNSUPPORTED_CPU || net_run(model) != NET_UNSUPPORTED_CPU;
        }\n""")
    call(X86.cc(), "main.c", "net.o", "-o", "main")
    call(*X86.qemu("qemu64"), "./main")
