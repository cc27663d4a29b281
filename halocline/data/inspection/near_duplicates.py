"""Exact search for near-duplicates among unit vectors, by blocked matrix products.

A vector with the length of an image descriptor also matches the descriptor of the image mirrored left to right.
"""

from collections.abc import Callable, Iterator

import numpy as np

from halocline.data.inspection.fingerprint import GREY_THUMBNAIL_SIDE

NEAR_DUPLICATE_CORRELATION = 0.98  # minimum dot product of the descriptors of two near-duplicate images
_MAX_DISTANCE = (2 - 2 * NEAR_DUPLICATE_CORRELATION) ** 0.5 + 1e-4  # the equivalent Euclidean distance, plus tolerance
_BLOCK_SIZE = 256

# Takes broadcastable arrays of query indices and reference indices, and returns which of the pairs may match.
PairFilter = Callable[[np.ndarray, np.ndarray], np.ndarray]


def find_near_duplicates(
    queries: np.ndarray, references: np.ndarray, pair_filter: PairFilter | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of the (N, D) `queries`, the index of its closest near-duplicate among the (M, D) `references`
    and their correlation. A query without a near-duplicate gets -1 and 0."""
    indices = np.full(len(queries), -1)
    correlations = np.zeros(len(queries))
    for query_indices, reference_indices, products in _iterate_blocks(queries, references):
        if pair_filter:
            products *= pair_filter(query_indices[:, None], reference_indices)
        maxima = products.max(axis=1)
        is_near = (maxima >= NEAR_DUPLICATE_CORRELATION) & (maxima > correlations[query_indices])
        indices[query_indices[is_near]] = reference_indices[products.argmax(axis=1)[is_near]]
        correlations[query_indices[is_near]] = maxima[is_near]
    return indices, correlations


def group_near_duplicates(descriptors: np.ndarray, initial_ids: np.ndarray | None = None) -> np.ndarray:
    """Return the id of each row's connected component in the graph whose edges join near-duplicates.

    Rows with equal `initial_ids`, which count from 0 without gaps, are joined too. The result has no gaps either.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    group_ids = np.arange(len(descriptors)) if initial_ids is None else initial_ids
    for query_indices, reference_indices, products in _iterate_blocks(descriptors, descriptors):
        query_groups = group_ids[query_indices]
        reference_groups = group_ids[reference_indices]
        is_new_edge = (products >= NEAR_DUPLICATE_CORRELATION) & (query_groups[:, None] != reference_groups)
        rows, columns = np.nonzero(is_new_edge)
        if len(rows):
            edges = (query_groups[rows], reference_groups[columns])
            graph = coo_array((np.ones(len(rows), bool), edges), shape=(group_ids.max() + 1,) * 2)
            group_ids = connected_components(graph, directed=False)[1][group_ids]
    return group_ids


def compute_principal_axis(vectors: np.ndarray) -> np.ndarray:
    """Return the first principal component of the (N, D) `vectors`, with its largest element positive."""
    centred = vectors - vectors.mean(axis=0)
    axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    return axis * np.sign(axis[np.abs(axis).argmax()])


def _iterate_blocks(queries: np.ndarray, references: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield query indices, reference indices and their dot products.

    References that are more than `_MAX_DISTANCE` from a block along the principal axis cannot match and are omitted.
    """
    if not (len(queries) and len(references)):
        return
    axis = compute_principal_axis(references)
    reference_positions = references @ axis
    reference_order = np.argsort(reference_positions)
    references = references[reference_order]
    reference_positions = reference_positions[reference_order]
    for variant in _add_mirror_images(queries):
        query_positions = variant @ axis
        query_order = np.argsort(query_positions)
        for offset in range(0, len(variant), _BLOCK_SIZE):
            block = query_order[offset : offset + _BLOCK_SIZE]
            bounds = [query_positions[block[0]] - _MAX_DISTANCE, query_positions[block[-1]] + _MAX_DISTANCE]
            start, stop = np.searchsorted(reference_positions, bounds)
            if start < stop:
                yield block, reference_order[start:stop], variant[block] @ references[start:stop].T


def _add_mirror_images(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Training flips images, and exports contain flipped copies, so a mirror image leaks as much as a copy."""
    yield vectors
    if vectors.shape[1] == GREY_THUMBNAIL_SIDE**2:
        yield vectors.reshape(-1, GREY_THUMBNAIL_SIDE)[:, ::-1].reshape(vectors.shape)
