"""Jobs that time a whole Python process, imports included."""

import subprocess
import sys

FIT = "import numpy; PCA(2).fit(numpy.random.default_rng(0).normal(size=(150, 4)))"
PROGRAMS = {
    "chunkpca": f"from chunkpca import PCA; {FIT}",
    "scikit-learn": f"from sklearn.decomposition import PCA; {FIT}",
    "chunkpca --help": "from chunkpca.cli import main; main(['--help'])",
}


def process(clock, w, program):
    for _ in range(3):
        with clock:
            subprocess.run([sys.executable, "-c", PROGRAMS[program]], check=True)
    return {"memory": None}
