"""Features of sound from a Gaussian DBN, for an SVM. Needs scikit-learn.

Give it a folder with a subfolder of WAV files for each class, or nothing, for synthesised instruments.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import ebm
from ebm.applications import spectra

RATE = 8000
OVERTONES = {"flute": [1, 0.2, 0.05], "clarinet": [1, 0, 0.6, 0, 0.4], "violin": 1 / np.arange(1, 8)}


def play(overtones, rng):
    time, pitch = np.arange(RATE // 2) / RATE, rng.uniform(200, 500)
    tone = sum(size * np.sin(2 * np.pi * n * pitch * time) for n, size in enumerate(overtones, 1))
    return tone * rng.uniform(0.2, 1) + rng.normal(0, 0.05, time.size)


if len(sys.argv) > 1:
    files = sorted(Path(sys.argv[1]).glob("*/*.[wW][aA][vV]"))
    clips, names = [spectra(file) for file in files], [file.parent.name for file in files]
else:
    rng, names = np.random.default_rng(0), list(OVERTONES) * 60
    clips = [spectra(play(OVERTONES[name], rng), rate=RATE, highest=RATE / 2) for name in names]
train, test, train_names, test_names = train_test_split(clips, names, random_state=0, stratify=names)

# Only the features are wanted, so it does not matter that CD gives the pitches the wrong weights.
warnings.simplefilter("ignore", ebm.ConvergenceWarning)
dbn = ebm.DBN([clips[0].shape[1], 100, 50], ebm.Gaussian())
ebm.fit(dbn, np.concatenate(train), sampler=ebm.CD(), epochs=30, seed=0)

accuracies = {}
for kind, features in {"spectra": np.asarray, "DBN": dbn.transform}.items():
    x, x_test = ([features(clip).mean(axis=0) for clip in part] for part in (train, test))
    accuracies[kind] = (
        make_pipeline(StandardScaler(), SVC(C=10)).fit(x, train_names).score(x_test, test_names)
    )
    print(f"SVM on {kind}: {accuracies[kind]:.0%} of {len(test)} clips right")
