import re
import runpy


def test_the_demo_reads_held_out_digits(pytestconfig, capsys):
    demo = runpy.run_path(str(pytestconfig.rootpath / "examples/digits.py"), run_name="__main__")
    assert float(re.search(r"Accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) > 95
    assert demo["MODEL"].stat().st_size < 200_000
