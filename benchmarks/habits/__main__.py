"""Measure Lissom's habits against their bars: python -m benchmarks.habits --help"""

import sys

import click

from benchmarks import zoo
from benchmarks.habits import FULL, QUICK, calls, loading, measure, shapes, threads
from benchmarks.isolation import fresh_process

HABITS = {
    habit.__name__.replace("_", "-"): habit
    for habit in (
        calls.overhead,
        calls.batch,
        threads.idle,
        threads.sharing,
        threads.bits,
        shapes.unseen,
        shapes.memory,
        loading.scaling,
        loading.first_load,
    )
}


@click.command(epilog="\n\n".join(f"{name}: {' '.join(habit.__doc__.split())}" for name, habit in HABITS.items()))
@click.argument("wanted", metavar="[HABIT]...", type=click.Choice(list(HABITS)), nargs=-1)
@click.option("--quick", is_flag=True, help="Only see that the measurements run; the figures mean little.")
def main(wanted: tuple[str, ...], quick: bool) -> None:
    """Measure each habit in a process of its own, by default all of them. Fails if a bar is missed."""
    missed = False
    for name in wanted or HABITS:
        with fresh_process() as process:
            try:
                figures = process.submit(measure, HABITS[name], QUICK if quick else FULL).result()
            except zoo.ZooError as error:
                raise click.ClickException(str(error)) from None
        for figure in figures:
            met = figure.value <= figure.bar
            missed |= not met
            value, bar = f"{figure.value:.3g} {figure.unit}", f"{figure.bar:g} {figure.unit}"
            click.echo(f"{name:<11}{value:>12}  at most {bar:<8}{'met' if met else 'MISSED':<8}{figure.what}")
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
