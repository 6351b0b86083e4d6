"""Sound as rows that a model with Gaussian units can learn from."""

from __future__ import annotations

import os
import struct

import numpy as np
from numpy.typing import ArrayLike

from ebm.runtime.checks import Array, non_negative, numeric, whole_number

FLOOR = 1e-10
"""Keeps the logarithm of silence finite: 100 dB below full scale."""


def spectra(
    sound: str | os.PathLike[str] | ArrayLike,
    *,
    rate: float | None = None,
    window: float = 0.046,
    n_bands: int = 64,
    highest: float = 8000.0,
) -> Array:
    """The log power in `n_bands` mel bands up to `highest` hertz, for windows that overlap by half.

    `sound` is the path of a WAV file, or samples at `rate` per second, with any channels last.
    `window` is in seconds. The result is (n_windows, n_bands), and its columns mean the same at any rate.

    >>> spectra(np.sin(np.arange(16000)), rate=16000, n_bands=8).argmax(axis=1)[:3]
    array([4, 4, 4])
    """
    from scipy.signal import spectrogram

    if isinstance(sound, str | os.PathLike):
        if rate is not None:
            raise ValueError("A WAV file has its own rate, so leave out rate=")
        rate, sound = _read(sound)
    elif rate is None:
        raise ValueError("Samples need their rate=, such as 44100")
    samples = numeric("sound", sound)
    size = round(non_negative("window", window) * non_negative("rate", rate))
    n_bands = whole_number("n_bands", n_bands)
    if samples.ndim not in (1, 2) or not 2 <= size <= len(samples) or not np.isfinite(samples).all():
        raise ValueError(f"sound must be finite and fill a window of {size:,} samples, not {samples.shape}")
    mono = samples.reshape(len(samples), -1).mean(axis=1, dtype=np.float32)
    hertz, _, density = spectrogram(mono, rate, "hann", size, size // 2)
    peaks = 700 * np.expm1(np.linspace(0, np.log1p(non_negative("highest", highest) / 700), n_bands + 2))
    bands = np.array([np.interp(hertz, peaks[band : band + 3], [0, 1, 0]) for band in range(n_bands)])
    return np.log(FLOOR + density.T @ bands.T * hertz[1]).astype(np.float32)


def _read(path: str | os.PathLike[str]) -> tuple[int, Array]:
    """The rate, and the samples from -1 to 1."""
    from scipy.io import wavfile

    try:
        rate, samples = wavfile.read(path)
    except (ValueError, struct.error) as error:
        raise ValueError(f"Cannot read {path} as a WAV file: {error}") from None
    if samples.dtype.kind == "f":
        return rate, samples
    scaled = samples / np.float32(2 ** (8 * samples.itemsize - 1))
    return rate, scaled - 1 if samples.dtype.kind == "u" else scaled
