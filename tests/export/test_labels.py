"""Classifiers in C: maps become matrices, and strings become indices."""

import numpy as np
import onnx

import lissom
from export.programs import compile_model, run_c
from formats.onnx.models import model

NAMES = ["größe", '"*/ \\ ??/ /*\n', "nul\0byte", "", "x" * 5000]


def test_labels_are_reached_by_their_indices():
    proto = model(
        """codes = ai.onnx.ml.LabelEncoder<keys_int64s=[70, 9000000], values_int64s=[2, -1], default_int64=5>(ids)
        picked = Gather(names, codes)
        label = Unsqueeze(picked, zero)
        scores = Softmax(x)
        maps = ai.onnx.ml.ZipMap<classlabels_int64s=[7, -3]>(scores)""",
        "int64[2] ids, float[1, 2] x",
        outputs="label, maps, scores",
        names=np.array(NAMES, object),
        zero=[0],
    )
    onnx.save(proto, "model.onnx")
    compile_model("model.onnx")
    printed = run_c("""
        net_context *model;
        int64_t ids[] = {70, 9000000}, label[2];
        float x[] = {0, 1}, maps[2], scores[2];
        size_t bytes;
        const char *text;
        assert(!net_create(&model) && NET_OUTPUT_0_LABELS == 5 && NET_OUTPUT_1_LABELS == 2);
        assert(net_output(model, 0)->dtype == NET_INT64 && net_output(model, 1)->rank == 2);
        net_bind_input(model, 0, ids, sizeof ids), net_bind_input(model, 1, x, sizeof x);
        net_bind_output(model, 0, label, sizeof label), net_bind_output(model, 1, maps, sizeof maps);
        net_bind_output(model, 2, scores, sizeof scores);
        assert(!net_run(model) && label[0] == 2 && label[1] == 4 && !memcmp(maps, scores, sizeof maps));
        assert(!strcmp(net_label(model, 1, 0, NULL), "7") && !strcmp(net_label(model, 1, 1, NULL), "-3"));
        assert(!net_label(model, 1, 2, NULL) && !net_label(model, 1, -1, NULL) && !net_label(model, 2, 0, NULL));
        assert(!net_label(model, 3, 0, NULL) && !net_label(model, -1, 0, NULL));
        printf("%a\\n", maps[0]);
        for (int i = 0; (text = net_label(model, 0, i, &bytes)); i++, puts(";"))
            for (size_t at = 0; at <= bytes; at++) printf("%02x", (unsigned char)text[at]);
        ids[0] = 1;
        fails(net_run(model), NET_BAD_DATA, "index 5 is out of range");
        net_destroy(model);
    """, "-include", "stdio.h")  # fmt: skip
    score, *texts = printed.split()
    assert texts == [f"{name.encode().hex()}00;" for name in NAMES]
    _, (maps,), _ = lissom.load(proto)(np.int64([70, 70]), np.float32([[0, 1]]))
    assert float.fromhex(score) == maps[7]


def test_a_string_input_is_refused():
    onnx.save(model('y = ai.onnx.ml.OneHotEncoder<cats_strings=["a"]>(city)', "string[n] city"), "model.onnx")
    assert "input 'city' holds strings" in compile_model("model.onnx", status=1)
