"""What each client is given to do. A loader imports its library, and gives a function that does one job."""

import operator
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import zoo

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SENTENCES = (
    "The ferry leaves the harbour at seven.",
    "Bring a warm coat, because the wind is cold on deck.",
    "Tickets cost 12 pounds.",
    "Dogs and bicycles travel free on every day of the week.",
    "In heavy fog the crossing may take an hour longer.",
    "Tea is served below.",
)
SPEECH_RATE = 16000
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
KOKORO_VOICE = "af_heart"
_ROOT = Path(__file__).parents[2]
_FILE_KINDS = (".py", ".md", ".toml", ".c", ".h", ".svg", ".png", ".onnx")


@dataclass(frozen=True)
class Client:
    title: str
    # Gives the inputs of the jobs. It runs once, outside the processes that are timed.
    prepare: Callable[[Path], list[Any]]
    load: Callable[[], Callable[[Any], Any]]
    describe: Callable[[list[Any]], str]
    # Whether two engines' results are the same.
    agree: Callable[[list[Any], list[Any]], bool] = operator.eq
    # For Lissom's `install`.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Downloads or exports the model, before anything is timed.
    fetch: Callable[[], object] = lambda: None


def _pages(folder: Path) -> list[Path]:
    """Of two sizes, with lines of many widths."""
    from PIL import Image, ImageDraw, ImageFont

    for name, size, lines in (("wide", (1000, 760), SENTENCES), ("tall", (900, 1100), SENTENCES[::-1] * 2)):
        page = Image.new("RGB", size, "white")
        for row, line in enumerate(lines):
            ImageDraw.Draw(page).text((40, 50 + 80 * row), line, "black", ImageFont.load_default(30))
        page.save(folder / f"{name}.png")
    return [folder / "wide.png", folder / "tall.png"]


def _rapidocr() -> Callable[[Path], list[str]]:
    from rapidocr_onnxruntime import RapidOCR

    reader = RapidOCR()
    return lambda page: [text for _, text, _ in reader(page)[0]]


def _files(folder: Path) -> list[list[Path]]:
    """Copies of this repository's own, up to ten of a kind."""
    found = sorted(path for top in ("docs", "examples", "src", "benchmarks") for path in (_ROOT / top).rglob("*"))
    groups = ([path for path in found if path.suffix == kind][:10] for kind in _FILE_KINDS)
    return [[Path(shutil.copy(path, folder / f"{i}{path.suffix}")) for i, path in enumerate(paths)] for paths in groups]


def _magika() -> Callable[[list[Path]], list[str]]:
    from magika import Magika

    labeller = Magika()
    return lambda paths: [str(result.output.label) for result in labeller.identify_paths(paths)]


def _piper() -> Callable[[str], np.ndarray]:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(zoo.path("piper"))
    # Without noise, two engines can be compared sample by sample.
    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda text: np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, config)])


def _fetch_voice() -> None:
    """Piper looks for a voice's settings beside its model."""
    from huggingface_hub import hf_hub_download

    if not (settings := zoo.path("piper").with_suffix(".onnx.json")).exists():
        shutil.copyfile(hf_hub_download(zoo.MODELS["piper"]["hub"], zoo.MODELS["piper"]["member"] + ".json"), settings)


def _sentences(folder: Path) -> list[str]:
    _fetch_voice()
    return list(SENTENCES[:3])


def _recordings(folder: Path) -> list[np.ndarray]:
    """Piper's speech, with a second and a half of faint noise around each sentence."""
    from scipy.signal import resample_poly

    _fetch_voice()
    speak, pause = _piper(), np.random.default_rng(0).normal(0, 1e-3, SPEECH_RATE * 3 // 2)
    spoken = [resample_poly(speak(sentence), SPEECH_RATE, 22050) for sentence in (SENTENCES[0], SENTENCES[-1])]
    recording = np.concatenate([pause, spoken[0], pause, spoken[1], pause]).astype(np.float32)
    return [recording, np.tile(recording, 6)]


def _silero_vad() -> Callable[[np.ndarray], list[dict[str, int]]]:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model = load_silero_vad(onnx=True)
    return lambda audio: get_speech_timestamps(torch.from_numpy(audio), model, sampling_rate=SPEECH_RATE)


def _sound_alike(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    """Equally long, and every sample within a thousandth of full scale."""
    return all(a.shape == b.shape and np.abs(a - b).max() < 1e-3 for a, b in zip(ours, theirs, strict=True))


def _paragraphs(folder: Path) -> list[list[str]]:
    """Of Python's reference manual, in their own order."""
    from pydoc_data.topics import topics

    found = [text for name in ("types", "specialnames") for text in topics[name].split("\n\n") if len(text.split()) > 8]
    return [found[:8], found[8:128]]


def _fastembed() -> Callable[[list[str]], np.ndarray]:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = zoo.MODELS["minilm"]["hub"]
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    embedder = TextEmbedding(name, cache_dir=str(zoo.home() / "fastembed"))
    return lambda texts: np.stack(list(embedder.embed(texts)))


def _embedded_alike(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    return np.allclose(np.concatenate(ours), np.concatenate(theirs), rtol=0, atol=1e-5)


def _kept(name: str, make: Callable[[str], object]) -> str:
    """The path of a file or folder that is made once, on the real engine, and then stays in the zoo."""
    if not (target := zoo.home() / "clients" / name).exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            make(f"{scratch}/{name}")
            Path(scratch, name).replace(target)
    return str(target)


def _minilm() -> str:
    from sentence_transformers import SentenceTransformer

    return _kept("minilm", lambda folder: SentenceTransformer(MINILM, backend="onnx").save(folder))


def _by_optimum(name: str, task: str) -> str:
    from optimum.exporters.onnx import main_export

    return _kept(name.partition("/")[2], lambda folder: main_export(name, folder, task, do_validation=False))


_t5 = partial(_by_optimum, "google-t5/t5-small", "text2text-generation-with-past")
_whisper = partial(_by_optimum, "openai/whisper-tiny", "automatic-speech-recognition-with-past")


def _sentence_transformers() -> Callable[[list[str]], np.ndarray]:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(_minilm(), backend="onnx").encode


def _sentence_batches(folder: Path) -> list[list[str]]:
    return [list(SENTENCES[:1]), list(SENTENCES[1:])]


def _optimum_t5() -> Callable[[list[str]], list[str]]:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    model, tokenizer = ORTModelForSeq2SeqLM.from_pretrained(_t5()), AutoTokenizer.from_pretrained(_t5())

    def translate(texts: list[str]) -> list[str]:
        batch = tokenizer([f"translate English to German: {text}" for text in texts], padding=True, return_tensors="pt")
        return tokenizer.batch_decode(model.generate(**batch, max_new_tokens=32), skip_special_tokens=True)

    return translate


def _short_recording(folder: Path) -> list[np.ndarray]:
    return _recordings(folder)[:1]


def _optimum_whisper() -> Callable[[np.ndarray], str]:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    model, processor = ORTModelForSpeechSeq2Seq.from_pretrained(_whisper()), AutoProcessor.from_pretrained(_whisper())

    def transcribe(audio: np.ndarray) -> str:
        features = processor(audio, sampling_rate=SPEECH_RATE, return_tensors="pt")
        return processor.decode(model.generate(**features, language="en")[0], skip_special_tokens=True).strip()

    return transcribe


def _short_sentences(folder: Path) -> list[str]:
    return [SENTENCES[-1], SENTENCES[0]]


def _fetch_kokoro_voice(target: str) -> None:
    """From the npm package of Kokoro's authors."""
    folder = Path(target).parent
    subprocess.run(["npm", "pack", "--silent", "kokoro-js@1.2.1"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    with tarfile.open(next(folder.glob("*.tgz"))) as package:
        styles = np.frombuffer(package.extractfile(f"package/voices/{KOKORO_VOICE}.bin").read(), np.float32)
    np.savez(target, **{KOKORO_VOICE: styles.reshape(-1, 1, 256)})


def _kokoro_files() -> tuple[str, str]:
    from huggingface_hub import hf_hub_download

    model = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    return model, _kept("kokoro-voices.npz", _fetch_kokoro_voice)


def _kokoro() -> Callable[[str], np.ndarray]:
    from kokoro_onnx import Kokoro

    speaker = Kokoro(*_kokoro_files())
    return lambda text: speaker.create(text, KOKORO_VOICE, trim=False)[0]


def _spectra_alike(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    """Equally long, with spectrograms within 15% of each other. A delay of 25 ms makes that 75%.

    Samples cannot be compared: Kokoro takes the phase of bins that hold only rounding noise.
    """
    from scipy.signal import stft

    spectra = (np.abs(stft(np.stack(pair), nperseg=1024)[2]) for pair in zip(ours, theirs, strict=True))
    equally_long = list(map(len, ours)) == list(map(len, theirs))
    return equally_long and all(np.linalg.norm(a - b) < 0.15 * np.linalg.norm(b) for a, b in spectra)


def _sentence_count(texts: list[str]) -> str:
    return f"{len(texts)} sentences"


def _paragraph_count(groups: list[list[str]]) -> str:
    return f"{sum(map(len, groups))} paragraphs"


def _sound(recordings: list[np.ndarray]) -> str:
    return f"{sum(map(len, recordings)) / SPEECH_RATE:.0f} s of sound"


CLIENTS = {
    "rapidocr": Client("RapidOCR", _pages, _rapidocr, lambda pages: f"{len(pages)} pages"),
    "magika": Client("magika", _files, _magika, lambda groups: f"{sum(map(len, groups))} files"),
    "silero-vad": Client("silero-vad", _recordings, _silero_vad, _sound),
    "piper": Client("piper", _sentences, _piper, _sentence_count, _sound_alike),
    "fastembed": Client(
        "fastembed", _paragraphs, _fastembed, _paragraph_count, _embedded_alike, {"skip_padding": True}
    ),
    "sentence-transformers": Client(
        "sentence-transformers", _paragraphs, _sentence_transformers, _paragraph_count, _embedded_alike, fetch=_minilm
    ),
    "t5": Client(
        "optimum, T5", _sentence_batches, _optimum_t5, lambda groups: f"{sum(map(len, groups))} sentences", fetch=_t5
    ),
    "whisper": Client("optimum, Whisper", _short_recording, _optimum_whisper, _sound, fetch=_whisper),
    "kokoro": Client("kokoro-onnx", _short_sentences, _kokoro, _sentence_count, _spectra_alike, fetch=_kokoro_files),
}
