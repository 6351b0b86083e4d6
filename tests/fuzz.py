"""Coverage-guided fuzzing of one reader. It needs atheris, and is not part of the test suite.

    python tests/fuzz.py .cnf -max_total_time=600

Any input must give a result or a ValueError. The suffix picks the reader; libFuzzer takes the rest.
"""

import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ebm.io"]):
    from ebm.io import formats
    from ebm.io.saving import archive, container
    from ebm.io.tables import files

    for known in formats.FORMATS.values():
        __import__(f"ebm.io.problems.{known.parser.split(':')[0]}")

sys.path.append(str(Path(__file__).parent / "io/problems"))
from test_io_formats import GRAPH, NETWORK
from test_io_problems import FILES
from test_io_programs import TEXTS as PROGRAMS

TEXTS = FILES | PROGRAMS | {"a.txt": GRAPH, "a.sparse": GRAPH, "a.uai": NETWORK, "a.evid": "2 1 0 4 2"}
TEXTS |= {"a.csv": 'Title\n\na,"b c",d\n1,0.5,yes\n,NA,0\n', "b.csv": "1;2,5\n3;4\n"}
SAVED = sorted((Path(__file__).parent / "fixtures").glob("*.ebm"))


def seeds(suffix):
    """For a saved file: the number of a fixture, then its header. A checksum would stop anything else."""
    if suffix == ".ebm":
        return [bytes([n]) + zipfile.ZipFile(path).read(container.HEADER) for n, path in enumerate(SAVED)]
    return [text.encode() for name, text in TEXTS.items() if name.endswith(suffix)]


def load(path, content):
    with zipfile.ZipFile(SAVED[content[0] % len(SAVED)]) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, content[1:] if name == container.HEADER else source.read(name))
    archive.load(path)


def main(suffix, *options):
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as folder:
        path, corpus = Path(folder, f"input{suffix}"), Path(folder, "corpus")
        corpus.mkdir()
        for number, seed in enumerate(seeds(suffix)):
            (corpus / str(number)).write_bytes(seed)

        def attempt(content):
            path.write_bytes(content)
            try:
                if suffix == ".ebm":
                    load(path, content or b"0")
                else:
                    (files.read_table if suffix == ".csv" else formats.read)(path)
            except ValueError:
                return

        atheris.Setup([sys.argv[0], str(corpus), *options], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
