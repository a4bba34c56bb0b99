"""Transcribe speech with whisper-tiny. This needs the `generate` extra, and the model as optimum-onnx exports it:

optimum-cli export onnx --model openai/whisper-tiny whisper/
python examples/transcribe.py whisper/ speech.wav
"""

import argparse
import json
import time
import wave
from pathlib import Path

import numpy as np
from scipy.signal import resample_poly
from tokenizers import Tokenizer

import lissom

# Whisper hears 30 seconds at a time, in frames of 25 ms that start every 10 ms.
RATE, SPAN, FRAME, HOP = 16_000, 30 * 16_000, 400, 160


def read_wave(path: Path) -> np.ndarray:
    """The samples of a 16-bit file, as one channel at Whisper's rate."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise SystemExit(f"{path} must have 16-bit samples")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
        return resample_poly(samples.mean(axis=1) / 32768, RATE, file.getframerate())


def mel_filters(bands: int) -> np.ndarray:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(np.fft.rfftfreq(FRAME, 1 / RATE), x, [0, 2 / (x[2] - x[0]), 0]) for x in corners])


def log_mel(samples: np.ndarray, bands: int) -> np.ndarray:
    padded = np.pad(np.pad(samples, (0, SPAN - len(samples))), FRAME // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, FRAME)[:-1:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(bands) @ power.T, 1e-10))
    return (np.maximum(levels, levels.max() - 8) / 4 + 1).astype(np.float32)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description="Transcribe speech with whisper-tiny.")
    parser.add_argument("model", type=Path, help="the folder of the exported model")
    parser.add_argument("speech", type=Path, help="a 16-bit WAV file")
    parser.add_argument("--language", help="such as en; by default the model tells")
    arguments = parser.parse_args()
    samples, folder = read_wave(arguments.speech), arguments.model
    encoder, decoder = lissom.load(folder / "encoder_model.onnx"), lissom.load_decoder(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    config = json.loads((folder / "generation_config.json").read_text())
    languages, begin = config["lang_to_id"], time.perf_counter()
    if arguments.language and f"<|{arguments.language}|>" not in languages:
        parser.error(f"the model knows no language {arguments.language!r}")

    for start in range(0, len(samples), SPAN):
        states = encoder(log_mel(samples[start : start + SPAN], bands=encoder.inputs[0].shape[1]))
        stream = decoder.stream(inputs={"encoder_hidden_states": states})
        logits = stream.feed([config["decoder_start_token_id"]])[0]
        language = languages.get(f"<|{arguments.language}|>") or max(languages.values(), key=logits.item)
        stream.feed([language, config["task_to_id"]["transcribe"], config["no_timestamps_token_id"]])
        tokens = [int(step[0]) for step in stream.generate(stop=decoder.stop_tokens)]
        print(tokenizer.decode(tokens).strip())
    print(f"({len(samples) / RATE:.1f} s of speech in {time.perf_counter() - begin:.2f} s)")


if __name__ == "__main__":
    main()
