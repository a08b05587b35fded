"""The Wilson-clover operator of docs/conventions.md in plain NumPy, sharing no product code."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

import quarkd

Array = NDArray[Any]

GAMMA = np.array(
    [
        [[0, 0, 0, 1j], [0, 0, 1j, 0], [0, -1j, 0, 0], [-1j, 0, 0, 0]],
        [[0, 0, 0, -1], [0, 0, 1, 0], [0, 1, 0, 0], [-1, 0, 0, 0]],
        [[0, 0, 1j, 0], [0, 0, 0, -1j], [-1j, 0, 0, 0], [0, 1j, 0, 0]],
        [[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]],
    ]
)


def at(field: Array, mu: int, steps: int) -> Array:
    """The field at x + steps * mu."""
    return np.roll(field, -steps, axis=3 - mu)


def dagger(matrices: Array) -> Array:
    return matrices.conj().swapaxes(-1, -2)


def path(links: Array, steps: list[tuple[int, int]]) -> Array:
    """The product of the links along (direction, sign) steps from each site."""
    product = np.broadcast_to(np.eye(3), links[..., 0, :, :].shape)
    for mu, sign in reversed(steps):
        link = links[..., mu, :, :]
        product = link @ at(product, mu, 1) if sign > 0 else at(dagger(link) @ product, mu, -1)
    return product


def plaquette(links: Array) -> float:
    loops = [path(links, [(m, 1), (n, 1), (m, -1), (n, -1)]) for m, n in combinations(range(4), 2)]
    return float(np.einsum("...ii", np.array(loops)).real.mean() / 3)


def field_strength(links: Array, mu: int, nu: int) -> Array:
    loop = [(mu, 1), (nu, 1), (mu, -1), (nu, -1)]
    leaves: Array = np.sum([path(links, loop[i:] + loop[:i]) for i in range(4)], axis=0)
    return np.asarray((leaves - dagger(leaves)) / 8)


def apply(links: Array, dirac: quarkd.Wilson, psi: Array) -> Array:
    """M psi, for psi of the shape (T,Z,Y,X,spin,colour)."""
    mass = 1 / (2 * dirac.kappa) - 4 if dirac.kappa else dirac.mass or 0
    out: Array = (mass + 1 + 3 * dirac.nu / dirac.xi) * psi.astype(complex)
    for mu in range(4):
        hop = links[..., mu, :, :].astype(complex)
        np.moveaxis(hop, 3 - mu, 0)[-1] *= np.exp(1j * np.pi * dirac.boundary[mu])
        forward = (np.eye(4) - GAMMA[mu]) @ at(psi, mu, 1) @ hop.swapaxes(-1, -2)
        backward = (np.eye(4) + GAMMA[mu]) @ at(psi @ hop.conj(), mu, -1)
        out -= (1 if mu == 3 else dirac.nu / dirac.xi) / 2 * (forward + backward)
    if isinstance(dirac, quarkd.Clover):
        csw_t = dirac.csw if dirac.csw_t is None else dirac.csw_t
        for mu, nu in combinations(range(4), 2):
            term = GAMMA[mu] @ GAMMA[nu] @ psi @ field_strength(links, mu, nu).swapaxes(-1, -2)
            out -= (csw_t if nu == 3 else dirac.csw / dirac.xi) / 2 * term
    return out


def residual(links: Array, dirac: quarkd.Wilson, source: Array, solution: Array) -> float:
    return float(np.linalg.norm(source - apply(links, dirac, solution)) / np.linalg.norm(source))


def rotate(links: Array, seed: int) -> Array:
    """The links after a random SU(3) gauge transformation."""
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *links.shape[:4], 3, 3))
    g = np.linalg.qr(real + 1j * imaginary)[0]
    g /= (np.linalg.det(g) ** (1 / 3))[..., None, None]
    return np.stack([g @ links[..., mu, :, :] @ dagger(at(g, mu, 1)) for mu in range(4)], axis=4)
