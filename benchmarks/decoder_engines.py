"""The engines of benchmarks.decoder. Each runs in a process of its own, under whichever Python has its package."""

import ctypes
import json
import time
from pathlib import Path

import numpy as np

WHISPER_PROMPT = [50258, 50259, 50359, 50363]


class Engine:
    """What all engines are asked. Each gives `restart`, `read` and `step`, and some give `rewind` and `logits`."""

    def time_prompt(self, rows: list[list[int]]) -> list[float]:
        self.restart(len(rows))
        return [timed(self.read, rows)]

    def time_steps(self, count: int, depth: int | None = None) -> list[float]:
        """The seconds of each greedy step, from `depth` tokens or from where the last step ended."""
        if depth is not None:
            self.rewind(depth - 1)
            self.read([[1]])
        return [timed(self.step) for _ in range(1 + count)][1:]

    def follow(self, tokens: list[int]) -> np.ndarray:
        """The logits after each token of a text, which is read as it would be generated."""
        self.restart(1)
        return np.array([self.read([[token]]) or self.logits().copy() for token in tokens])

    def greedy(self, prompt: list[int], count: int) -> list[int]:
        self.time_prompt([prompt])
        return [int(self.step()[0]) for _ in range(count)]


class Lissom(Engine):
    def __init__(self, threads: int, path: Path) -> None:
        import lissom

        self._decoder = lissom.load_decoder(path, threads)

    def restart(self, batch: int) -> None:
        self._stream = self._decoder.stream(batch, {x.name: heard(batch) for x in self._decoder.inputs})

    def read(self, rows: list[list[int]]) -> None:
        self._logits, self._steps = self._stream.feed(rows), self._stream.generate()

    def step(self) -> np.ndarray:
        return next(self._steps)

    def rewind(self, length: int) -> None:
        self._stream.rewind(length)

    def logits(self) -> np.ndarray:
        return self._logits[0]


class GenAI(Engine):
    def __init__(self, threads: int, path: Path, capacity: int) -> None:
        import onnxruntime_genai

        config = onnxruntime_genai.Config(str(path))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
        self._genai, self._model, self._capacity = onnxruntime_genai, onnxruntime_genai.Model(config), capacity

    def restart(self, batch: int) -> None:
        options, self._generator = self._genai.GeneratorParams(self._model), None
        # The least length keeps it from stopping early.
        options.set_search_options(batch_size=batch, max_length=self._capacity, min_length=self._capacity)
        self._generator = self._genai.Generator(self._model, options)

    def read(self, rows: list[list[int]]) -> None:
        self._generator.append_tokens(np.int32(rows))

    def step(self) -> None:
        self._generator.generate_next_token()

    def rewind(self, length: int) -> None:
        self._generator.rewind_to(length)

    def logits(self) -> np.ndarray:
        return self._generator.get_output("logits")[0, -1]


class LlamaCpp(Engine):
    def __init__(self, threads: int, path: Path, capacity: int, flash: bool) -> None:
        import llama_cpp

        self._get_logits = llama_cpp.llama_get_logits_ith
        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash, "verbose": False}
        self._llama = llama_cpp.Llama(str(path), n_ctx=capacity, **options)
        self._row = ctypes.POINTER(ctypes.c_float * self._llama.n_vocab())

    def restart(self, batch: int) -> None:
        self.rewind(0)

    def read(self, rows: list[list[int]]) -> None:
        self._llama.eval(*rows)

    def step(self) -> None:
        self._llama.eval([int(self.logits().argmax())])

    def rewind(self, length: int) -> None:
        self._llama.n_tokens = length

    def logits(self) -> np.ndarray:
        return np.frombuffer(ctypes.cast(self._get_logits(self._llama.ctx, -1), self._row).contents, np.float32)


class Passing(Engine):
    """The usual loop around a plain run, which passes the cache of a builder's model in and out."""

    def __init__(self, threads: int, path: Path, is_lissom: bool = False) -> None:
        self._config = json.loads((path / "genai_config.json").read_text())["model"]["decoder"]
        if is_lissom:
            import lissom

            self._run = lissom.load(path / self._config["filename"], threads=threads).run
        else:
            self._run = session(path / self._config["filename"], threads)

    def restart(self, batch: int) -> None:
        self.rewind(0)

    def read(self, rows: list[list[int]]) -> None:
        self._length += len(rows[0])
        feeds = {"input_ids": np.int64(rows), "attention_mask": np.ones((1, self._length), np.int64)}
        outputs = self._run(feeds | self._past)
        self._logits, self._past = outputs.pop("logits"), as_past(outputs)

    def step(self) -> np.ndarray:
        self.read(tokens := self._logits[:, -1:].argmax(axis=-1))
        return tokens[:, 0]

    def rewind(self, length: int) -> None:
        """Make up a cache of this length, since reading a prompt is not what is timed."""
        shape = (1, self._config["num_key_value_heads"], length, self._config["head_size"])
        entries, layers = np.random.default_rng(0).random(shape, np.float32), range(self._config["num_hidden_layers"])
        self._past = {f"past_key_values.{i}.{part}": entries.copy() for i in layers for part in ("key", "value")}
        self._length = length

    def follow(self, tokens: list[int]) -> np.ndarray:
        self.time_prompt([tokens])
        return self._logits[0]


class PassingWhisper(Engine):
    """ONNX Runtime on the two plain files, which spares it the merged one's branch."""

    def __init__(self, threads: int, path: Path) -> None:
        self._first, self._later = (session(path / f"decoder{x}_model.onnx", threads) for x in ("", "_with_past"))

    def restart(self, batch: int) -> None:
        self._heard = heard(batch)

    def read(self, rows: list[list[int]]) -> None:
        outputs = self._first({"input_ids": np.int64(rows), "encoder_hidden_states": self._heard})
        self._logits, self._past = outputs.pop("logits"), as_past(outputs)

    def step(self) -> None:
        outputs = self._later({"input_ids": self._logits[:, -1:].argmax(axis=-1), **self._past})
        self._logits = outputs.pop("logits")
        self._past |= as_past(outputs)


def session(path: Path, threads: int):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    engine = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in engine.get_outputs()]
    return lambda feeds: dict(zip(names, engine.run(names, feeds), strict=True))


def as_past(outputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.replace("present", "past_key_values"): array for name, array in outputs.items()}


def heard(batch: int) -> np.ndarray:
    """In place of the output of whisper-tiny's encoder, once for each beam."""
    return np.random.default_rng(0).standard_normal((1, 1500, 384), np.float32).repeat(batch, axis=0)


def timed(call, *arguments) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start
