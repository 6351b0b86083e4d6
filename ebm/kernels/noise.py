"""Random numbers, as a pure function of a chain's key, the sweep and the row being updated.

There is no generator state to carry, so any thread can produce any draw, in any order, and a
run is the same however it is split up. All arithmetic is 32-bit and free of branches.
"""

from __future__ import annotations

import math

import numpy as np
from numpy import float32, int32, uint32

from ebm.kernels.compiler.jit import Value, inline
from ebm.kernels.compiler.primitives import cast, reinterpret, square_root, where

# The multipliers and shifts of triple32, from Chris Wellons' public-domain Hash Prospector.
MIX_1, MIX_2, MIX_3 = uint32(0xED5AD4BB), uint32(0xAC4C1B51), uint32(0x31848BAB)
GOLDEN = uint32(0x9E3779B9)

ZERO, HALF, ONE, TWO = np.array([0, 0.5, 1, 2], dtype=float32)
LN_2, LOG2_E, PI = float32(math.log(2)), float32(1 / math.log(2)), float32(math.pi)
STEP = float32(2.0**-24)
MANTISSA_BITS = 23
ATANH = tuple(float32(2 / k) for k in (1, 3, 5, 7))
SINE = tuple(float32((-1) ** k / math.factorial(2 * k + 1)) for k in range(6))
EXP_2 = tuple(float32(math.log(2) ** k / math.factorial(k)) for k in range(7))
ROUNDER = float32(1.5 * 2**MANTISSA_BITS)
"""Adding this to a small float leaves the nearest integer in the low bits."""
SATURATED = float32(60)


@inline
def word(key: Value, counter: Value) -> Value:
    """32 random bits: the hash of a counter, under a key of two words."""
    x = cast(key[0] + counter, uint32)
    x = cast((x ^ (x >> 17)) * MIX_1, uint32)
    x = cast((x ^ (x >> 11) ^ key[1]) * MIX_2, uint32)
    x = cast((x ^ (x >> 15)) * MIX_3, uint32)
    return cast(x ^ (x >> 14), uint32)


@inline
def subkey(key: Value, number: int) -> Value:
    """An unrelated key for each 64-bit `number`: a chain's key for one sweep, say."""
    low, high = cast(number, uint32), cast(number >> 32, uint32)
    first = cast(key[0] ^ cast(high * GOLDEN, uint32), uint32)
    return word((first, key[1]), low), word((key[1], cast(first + GOLDEN, uint32)), low)


@inline
def unit_interval(bits: Value) -> Value:
    """An odd multiple of 2**-24: never 0 or 1, and symmetric about a half."""
    return cast(cast((bits >> 8) | 1, int32), float32) * STEP


@inline
def log_ratio(a: Value, b: Value) -> Value:
    """ln(a / b) for positive float32s, to float32 accuracy, with one division."""
    bits = reinterpret(a, int32)
    octaves = cast((bits - reinterpret(b, int32) + (1 << (MANTISSA_BITS - 1))) >> MANTISSA_BITS, int32)
    near_b = reinterpret(cast(bits - (octaves << MANTISSA_BITS), int32), float32)
    s = (near_b - b) / (near_b + b)
    z = s * s
    return cast(octaves, float32) * LN_2 + s * (ATANH[0] + z * (ATANH[1] + z * (ATANH[2] + z * ATANH[3])))


@inline
def sigmoid(x: Value) -> Value:
    """1 / (1 + exp(-x)) for a float32."""
    t = ZERO - x * LOG2_E
    t = where(t < SATURATED, where(t > -SATURATED, t, -SATURATED), SATURATED)
    whole = t + ROUNDER
    f = t - (whole - ROUNDER)
    c = EXP_2
    fraction = c[0] + f * (c[1] + f * (c[2] + f * (c[3] + f * (c[4] + f * (c[5] + f * c[6])))))
    bits = reinterpret(fraction, int32) + (reinterpret(whole, int32) << MANTISSA_BITS)
    return ONE / (ONE + reinterpret(cast(bits, int32), float32))


@inline
def uniform(key: Value, counter: Value) -> Value:
    return unit_interval(word(key, counter))


@inline
def logistic(key: Value, counter: Value) -> Value:
    """Lies below x with probability sigmoid(x)."""
    u = uniform(key, counter)
    return log_ratio(u, ONE - u)


@inline
def exponential(key: Value, counter: Value) -> Value:
    """Lies above x with probability exp(-x), and always above zero."""
    return log_ratio(ONE, uniform(key, counter))


@inline
def gumbel(key: Value, counter: Value) -> Value:
    """Added to each of several scores, it makes the largest a softmax draw."""
    return log_ratio(ONE, exponential(key, counter))


@inline
def normal(key: Value, counter: Value) -> Value:
    """A standard normal, by the Box-Muller method."""
    angle = PI * (uniform((key[1], key[0]), counter) - HALF)
    z, c = angle * angle, SINE
    sine = angle * (c[0] + z * (c[1] + z * (c[2] + z * (c[3] + z * (c[4] + z * c[5])))))
    return square_root(TWO * exponential(key, counter)) * sine
