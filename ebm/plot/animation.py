"""A chain, frame by frame."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from ebm.inference.samples import Samples
from ebm.plot import images, network, style
from ebm.runtime.checks import whole_number


class Animation(FuncAnimation):
    """Plays by itself in a notebook, with no video encoder installed."""

    def _repr_html_(self) -> str:
        return self.to_jshtml()


def animate(
    run: Any,
    *,
    chain: int = 0,
    shape: tuple[int, int] | None = None,
    n: int = 200,
    fps: int = 8,
    ax: Axes | None = None,
) -> Animation:
    """The first `n` states of one `chain` of `Samples`, or of an `ebm.trace`.

    A model of up to 40 units is drawn as its graph. A larger one, or one with a `shape`, is drawn
    as an image of its visible units. ``.save("chain.gif", writer="pillow")`` writes a file.
    """
    if isinstance(run, Samples) and run.states.ndim == 2:
        n_chains = min(run.n_chains, len(run))
        if whole_number("chain", chain, least=0) >= n_chains:
            raise ValueError(f"There is no chain {chain}: the samples come from {n_chains}")
        states, step_name = run.states[chain :: run.n_chains], "draw"
    elif hasattr(run, "sweeps"):
        states, step_name = run.states, "update"
    else:
        raise TypeError("animate takes what ebm.sample or ebm.trace returns, and no batch of clamps")
    model = run.model
    states = states[: whole_number("n", n)]
    energies = model.energy(states)
    visible = states[:, ~model.hidden]
    if shape is None and model.n_units > network.MOST_NAMES:
        shape = images.image_shape(visible.shape[1], None)
    if shape is None:
        ax = network.graph(model, state=states[0], ax=ax)
        circles = next(drawn for drawn in ax.collections if drawn.get_gid() == "units")
    else:
        frames = images.as_images(visible, shape)
        ax = style.axes(ax, (4.0, 4.2))
        image = ax.imshow(frames[0], images.VALUES, images.value_scale(visible), interpolation="nearest")
        ax.set(xticks=[], yticks=[])
    title = ax.set_title(" ", fontsize="medium")

    def show(frame: int) -> list[Artist]:
        title.set_text(f"{step_name} {frame}, energy {energies[frame]:.2f}")
        if shape is None:
            circles.set_facecolor(network.state_fills(model, states[frame]))  # type: ignore[arg-type]
        else:
            image.set_data(frames[frame])
        return []

    figure: Any = ax.figure.figure
    return Animation(figure, show, np.arange(len(states)), interval=1000 / whole_number("fps", fps))
