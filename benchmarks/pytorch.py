"""torch.compile(backend="lissom") beside eager mode and Inductor: python -m benchmarks.pytorch --help"""

import copy
import statistics
import warnings
from collections.abc import Callable
from functools import partial

import click
import torch
import transformers

import lissom
from benchmarks import zoo
from benchmarks.results import describe_hardware, plural
from lissom.checking.agreement import TOLERANCE, deviation
from lissom.cli.timing import take_turn

# By engine and setting.
Calls = dict[tuple[str, str], Callable[[], object]]
ENGINES = "Lissom", "Eager", "Inductor"


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([name for name, x in zoo.MODELS.items() if "head" in x]))
@click.option("--threads", "counts", type=click.IntRange(min=1), multiple=True, default=(1, 2), help="May be repeated.")
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="Turns that each engine gets.")
@click.option("--seconds", type=click.FloatRange(min=0), default=0.3, help="Length of a turn; 3 calls at least.")
def main(names: tuple[str, ...], counts: tuple[int, ...], rounds: int, seconds: float) -> None:
    """Time resnet50 and distilbert, or NAMES. Inductor takes minutes until its cache is warm.

    Eager mode gets the better of an image's two layouts. Inductor freezes weights, for text only where that helps.
    """
    warnings.simplefilter("error", lissom.FallbackWarning)
    click.echo(f"{describe_hardware()}; PyTorch {torch.__version__}; milliseconds\n")
    click.echo(f"| Model | {' | '.join(ENGINES)} | Speed over eager | Speed over Inductor |\n|---|{'--:|' * 5}")
    for name in names or ("resnet50", "distilbert"):
        entry = zoo.MODELS[name]
        module = getattr(transformers, entry["head"]).from_pretrained(entry["export"]).eval()
        inputs = [*map(torch.from_numpy, zoo.feeds(name).values())]
        for threads in counts:
            torch.set_num_threads(threads)
            torch.compiler.reset()
            with torch.no_grad():
                calls = checked_calls(module, inputs)
                turns = [
                    {key: statistics.median(take_turn(x, seconds)) for key, x in calls.items()} for _ in range(rounds)
                ]
            best = {key: 1e3 * min(turn[key] for turn in turns) for key in calls}
            click.echo("; ".join(f"{' '.join(key)}: {x:.1f}" for key, x in best.items()), err=True)
            ms = [min(x for key, x in best.items() if key[0] == engine) for engine in ENGINES]
            cells = [*(f"{x:.1f}" for x in ms), *(f"{x / ms[0]:.2f}x" for x in ms[1:])]
            click.echo(f"| {name}, {plural(threads)} | {' | '.join(cells)} |")


def checked_calls(module: torch.nn.Module, inputs: list[torch.Tensor]) -> Calls:
    """Each engine's call, compiled and compared with eager mode."""
    calls: Calls = {
        ("Lissom", "plain"): partial(torch.compile(module, backend="lissom"), *inputs),
        ("Eager", "plain"): partial(module, *inputs),
    }
    expected = module(*inputs)[0].numpy()
    theirs = copy.deepcopy(module)
    if is_image := inputs[0].dim() == 4:
        theirs = theirs.to(memory_format=torch.channels_last)
        inputs = [inputs[0].to(memory_format=torch.channels_last)]
        calls["Eager", "channels last"] = partial(theirs, *inputs)
    # Freezing folds batch norms and packs weights. MKL's packed products can be slower than its plain ones.
    for freezing in (True,) if is_image else (False, True):
        calls["Inductor", f"{freezing=}"] = call = partial(
            torch.compile(theirs, options={"freezing": freezing}), *inputs
        )
        # Dynamo reads this setting too, and does not see `options`.
        with torch._inductor.config.patch(freezing=freezing):
            call()
    for (engine, _), call in calls.items():
        if not (error := deviation(call()[0].numpy(), expected)) <= TOLERANCE:
            raise click.ClickException(f"{engine} differs from eager mode by {error:.2g}")
    return calls


if __name__ == "__main__":
    main()
