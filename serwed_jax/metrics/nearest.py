"""Finds each frame's nearest training frame, over rotations, small shifts and reflections."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.ndimage
import scipy.sparse
from scipy.cluster.vq import kmeans, vq
from sklearn.utils.extmath import randomized_svd

from serwed_jax.data.dataset import iterate_block_slices, iterate_row_blocks
from serwed_jax.data.rotation import VectorPairs
from serwed_jax.runtime.threads import get_thread_count, limit_blas_threads

_ROTATION_STEP_DEGREES = 10
_SHIFTS = (-2, -1, 0, 1, 2)  # in units of 1/32 of the frame's side
_COMPONENT_COUNT = 40
_CANDIDATE_STORM_COUNT = 3
_CANDIDATE_POSE_COUNT = 3
_MAX_CHUNK_FRAMES = 512
_MIN_CHUNK_FRAMES = 64
_MAX_EXHAUSTIVE_FRAMES = 8000  # both searches have about the same cost at this size
_CLUSTER_COUNT_FACTOR = 2  # multiplies the square root of the frame count
_FIT_FRAMES_PER_CLUSTER = 40
_KMEANS_TOLERANCE = 1e-3  # relative to the RMS norm of the centred embeddings
_PROBE_COUNT = 1024  # per query
_SHORTLIST_PROBE_COUNT = 512
_SHORTLIST_CLUSTER_COUNT = 6


class Pose(NamedTuple):
    degrees: int
    row_shift: int = 0
    column_shift: int = 0
    mirrored: bool = False


class NearestFrames(NamedTuple):
    """Per-frame search results. `ratio` identifies copies: a smooth frame is near all storms, a copy near one."""

    distance: np.ndarray  # RMS difference, in standard deviations of the training pixels
    ratio: np.ndarray  # `distance` divided by the mean distance to the next two nearest storms
    row: np.ndarray  # the dataset row of the nearest training frame
    pose: np.ndarray  # an index into `TrainingIndex.poses`


class TrainingIndex:
    """A nearest-neighbour index that selects candidates by principal components in every pose, then compares pixels.

    Only the central disc is compared, since it stays inside the frame in every pose. Above `_MAX_EXHAUSTIVE_FRAMES`
    training frames, the candidates are selected from an approximate shortlist.
    """

    @limit_blas_threads()
    def __init__(
        self, images: np.ndarray, rows: np.ndarray, groups: np.ndarray, vector_pairs: VectorPairs = ()
    ) -> None:
        """Index `images[rows]` without copying them. `groups` has the storm of each of `rows`."""
        self.images, self.rows, self.groups = images, rows, groups
        shape = images.shape[1:]
        shifts = sorted(
            {round(shift * max(1, min(shape[:2]) / 32)) for shift in _SHIFTS if 8 * abs(shift) <= min(shape[:2])}
        )
        self.poses = [Pose(0)]
        self.poses += [Pose(*values) for values in product(range(0, 360, 90), shifts, shifts) if any(values)]
        self.poses += [Pose(degrees) for degrees in range(0, 360, _ROTATION_STEP_DEGREES) if degrees % 90]
        self.poses += [Pose(degrees, mirrored=True) for degrees in range(0, 360, 90)]
        subsample = images[rows[:: max(1, len(rows) // 1000)]]
        self._mean, self._std = np.nanmean(subsample, axis=(0, 1, 2)), np.nanstd(subsample, axis=(0, 1, 2))
        for pair in map(list, vector_pairs):
            self._mean[pair], self._std[pair] = 0, self._std[pair].mean()
        self._std[self._std == 0] = 1
        self._operators = [_build_pose_operator(shape, pose, max(shifts), vector_pairs) for pose in self.poses]
        discs = self._standardise_and_flatten(subsample) @ self._operators[0].T
        basis = randomized_svd(discs, min(_COMPONENT_COUNT, *discs.shape), n_iter=2, random_state=0)[2]
        self._projections = np.concatenate([basis @ operator for operator in self._operators]).T
        identity_projection = self._projections[:, : len(basis)]
        blocks = iterate_row_blocks(images, rows)
        embeddings = np.concatenate([self._standardise_and_flatten(block) @ identity_projection for block in blocks])
        self._embeddings = _augment_references(embeddings)
        self._frame_indices = np.arange(len(rows))
        self._inverted_file = _InvertedFileIndex(embeddings, groups) if len(rows) > _MAX_EXHAUSTIVE_FRAMES else None

    @limit_blas_threads()
    def find_nearest(self, images: np.ndarray, excluded_groups: np.ndarray | None = None) -> NearestFrames:
        """Return each image's nearest training frame. `excluded_groups` has one storm per image to skip."""
        thread_count = get_thread_count()
        chunk_length = int(np.clip(-(-len(images) // thread_count), _MIN_CHUNK_FRAMES, _MAX_CHUNK_FRAMES))

        def search_chunk(start: int) -> NearestFrames:
            rows = slice(start, start + chunk_length)
            return self._find_nearest_in_chunk(images[rows], None if excluded_groups is None else excluded_groups[rows])

        with ThreadPoolExecutor(thread_count) as executor:
            chunk_results = list(executor.map(search_chunk, range(0, len(images), chunk_length)))
        return NearestFrames(*map(np.concatenate, zip(*chunk_results, strict=True)))

    def apply_pose(self, image: np.ndarray, pose: int) -> np.ndarray:
        """Return `image` mirrored and rotated to align with its nearest training frame, for display."""
        degrees, _, _, mirrored = self.poses[pose]
        return scipy.ndimage.rotate(image[::-1] if mirrored else image, degrees, reshape=False, order=1, mode="nearest")

    def _standardise_and_flatten(self, images: np.ndarray) -> np.ndarray:
        return np.nan_to_num((images - self._mean) / self._std).reshape(len(images), -1)

    def _find_nearest_in_chunk(self, images: np.ndarray, excluded_groups: np.ndarray | None) -> NearestFrames:
        flat_images = self._standardise_and_flatten(images)
        indices, poses = self._select_candidates(flat_images, excluded_groups)
        distances = np.zeros(poses.shape)
        for pose in np.unique(poses):
            image, storm, _ = selection = (poses == pose).nonzero()
            query_discs = flat_images[image] @ self._operators[pose].T
            candidate_indices = indices[image, storm]
            candidate_rows = self.rows[candidate_indices]
            training_discs = self._standardise_and_flatten(self.images[candidate_rows]) @ self._operators[0].T
            distances[selection] = np.sqrt(((query_discs - training_discs) ** 2).mean(axis=1))
        storm_distances = np.where(indices >= 0, distances.min(axis=2), np.inf)
        best = np.arange(len(flat_images)), storm_distances.argmin(axis=1)
        sorted_distances = np.ma.masked_invalid(np.sort(storm_distances, axis=1))
        ratio = sorted_distances[:, 0] / (sorted_distances[:, 1:].mean(axis=1) + 1e-6)
        pose = poses[best][best[0], distances[best].argmin(axis=1)]
        return NearestFrames(
            sorted_distances[:, 0].filled(np.nan), ratio.filled(np.nan), self.rows[indices[best]], pose
        )

    def _select_candidates(
        self, flat_images: np.ndarray, excluded_groups: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best frame of each of the nearest storms, and that frame's best poses.

        The shapes are (image, storm) and (image, storm, pose). The frame index is -1 where no storm remains.
        """
        queries = _augment_queries((flat_images @ self._projections).reshape(len(flat_images), len(self.poses), -1))
        shortlists = self._inverted_file.find_shortlists(queries, excluded_groups) if self._inverted_file else None
        indices = np.full((len(flat_images), _CANDIDATE_STORM_COUNT), -1)
        poses = np.zeros((*indices.shape, _CANDIDATE_POSE_COUNT), int)
        for image, query in enumerate(queries):
            excluded_group = None if excluded_groups is None else excluded_groups[image]
            if shortlists:
                indices[image], poses[image] = self._rank_storms(query, shortlists[image], excluded_group)
            if indices[image, -1] < 0:  # there is no shortlist, or it has too few storms for `ratio`
                indices[image], poses[image] = self._rank_storms(query, slice(None), excluded_group)
        return indices, poses

    def _rank_storms(
        self, query: np.ndarray, frames: np.ndarray | slice, excluded_group: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one image's result of `_select_candidates`, from all poses of `query` and the training `frames`."""
        squared_distances, groups = query @ self._embeddings[:, frames], self.groups[frames]
        frame_distances, frame_indices = squared_distances.min(axis=0), self._frame_indices[frames]
        if excluded_group is not None:
            frame_distances[groups == excluded_group] = np.inf
        indices = np.full(_CANDIDATE_STORM_COUNT, -1)
        poses = np.zeros((_CANDIDATE_STORM_COUNT, _CANDIDATE_POSE_COUNT), int)
        for rank in range(_CANDIDATE_STORM_COUNT):
            if np.isfinite(frame_distances[index := frame_distances.argmin()]):
                indices[rank] = frame_indices[index]
                poses[rank] = squared_distances[:, index].argsort()[:_CANDIDATE_POSE_COUNT]
                frame_distances[groups == groups[index]] = np.inf
        return indices, poses


class _InvertedFileIndex:
    """Partitions N frames into O(sqrt(N)) k-means clusters, so that a query costs O(sqrt(N)).

    A probe compares one pose of a query with all frames of one cluster.
    """

    def __init__(self, embeddings: np.ndarray, groups: np.ndarray) -> None:
        """Index `embeddings` (frame, component). `groups` has the storm of each frame."""
        cluster_count = _CLUSTER_COUNT_FACTOR * math.isqrt(len(embeddings))
        subsample = np.random.default_rng(0).permutation(embeddings)[: _FIT_FRAMES_PER_CLUSTER * cluster_count]
        tolerance = _KMEANS_TOLERANCE * np.linalg.norm(subsample.std(axis=0))
        centroids = kmeans(subsample, subsample[:cluster_count], thresh=tolerance)[0]
        blocks = iterate_block_slices((len(embeddings), len(centroids)))
        labels = np.concatenate([vq(embeddings[block], centroids)[0] for block in blocks])
        members_by_label = pd.Series(labels).groupby(labels).indices
        self._groups = groups
        self._centroids = _augment_references(centroids[list(members_by_label)])
        self._members = list(members_by_label.values())
        self._member_embeddings = [_augment_references(embeddings[members]) for members in self._members]

    def find_shortlists(self, queries: np.ndarray, excluded_groups: np.ndarray | None) -> list[np.ndarray]:
        """Return sorted frame indices for each of the augmented `queries` (query, pose, component + 2).

        `excluded_groups` has one storm per query that probes skip. Its frames may still be in the shortlist.
        """
        poses, clusters = np.divmod([self._select_probes(query) for query in queries], len(self._members))
        frames, distances = self._run_probes(queries, poses, clusters, excluded_groups)
        shortlists = []
        for query, order in enumerate(distances.argsort(axis=1)[:, :_SHORTLIST_PROBE_COUNT]):
            # A probe returns one frame, so the best clusters are added whole: they may contain the next storms too.
            best_clusters = pd.unique(clusters[query, order])[:_SHORTLIST_CLUSTER_COUNT]
            members = [self._members[cluster] for cluster in best_clusters]
            shortlists.append(np.sort(pd.unique(np.concatenate([frames[query, order], *members]))))
        return shortlists

    def _select_probes(self, query: np.ndarray) -> np.ndarray:
        """Return the `_PROBE_COUNT` lowest-scoring probes, as flat indices into (pose, cluster)."""
        scores = query @ self._centroids
        nearest = np.arange(len(query)), scores.argmin(axis=1)
        # The offset distributes the probes over more poses, which increases the recall of noisy copies.
        scores -= scores[nearest][:, None] / 2
        scores[nearest] = -np.inf  # an exact copy's source is in the nearest cluster of one pose
        return scores.ravel().argpartition(min(_PROBE_COUNT, scores.size) - 1)[:_PROBE_COUNT].copy()

    def _run_probes(
        self, queries: np.ndarray, poses: np.ndarray, clusters: np.ndarray, excluded_groups: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each probe's nearest frame and its squared distance. Both have the shape (query, probe) of `poses`."""
        frames, distances = np.zeros(poses.size, int), np.zeros(poses.size, np.float32)
        for cluster, cluster_probes in pd.Series(clusters.ravel()).groupby(clusters.ravel()).indices.items():
            members = self._members[cluster]
            for block in iterate_block_slices((len(cluster_probes), len(members))):
                probes = cluster_probes[block]
                query_indices = probes // poses.shape[1]
                squared_distances = queries[query_indices, poses.ravel()[probes]] @ self._member_embeddings[cluster]
                if excluded_groups is not None:
                    squared_distances[excluded_groups[query_indices, None] == self._groups[members]] = np.inf
                nearest = squared_distances.argmin(axis=1)
                frames[probes], distances[probes] = members[nearest], squared_distances[np.arange(len(probes)), nearest]
        return frames.reshape(poses.shape), distances.reshape(poses.shape)


def _augment_references(embeddings: np.ndarray) -> np.ndarray:
    """Return the columns [-2x, |x|^2, 1] for the rows x of `embeddings`."""
    return np.vstack([-2 * embeddings.T, (embeddings**2).sum(axis=1), np.ones(len(embeddings), np.float32)])


def _augment_queries(embeddings: np.ndarray) -> np.ndarray:
    """Return the rows [q, 1, |q|^2]. Their product with the result of `_augment_references` is |q - x|^2."""
    squared_norms = (embeddings**2).sum(axis=-1, keepdims=True)
    return np.concatenate([embeddings, np.ones_like(squared_norms), squared_norms], axis=-1)


def _build_pose_operator(
    shape: tuple[int, ...], pose: Pose, margin: int, vector_pairs: VectorPairs
) -> scipy.sparse.csr_array:
    """Return the matrix that maps a flat frame to its central disc, mirrored, rotated anticlockwise and shifted."""
    height, width, channels = shape
    south, east = np.indices((height, width)) - (np.array([height, width])[:, None, None] - 1) / 2
    is_in_disc = np.hypot(south, east) <= min(height, width) / 2 - margin
    cosine, sine = np.round([np.cos(np.radians(pose.degrees)), np.sin(np.radians(pose.degrees))], 12)
    flip = -1 if pose.mirrored else 1
    source_row = flip * (south[is_in_disc] * cosine + east[is_in_disc] * sine) + pose.row_shift + (height - 1) / 2
    source_column = east[is_in_disc] * cosine - south[is_in_disc] * sine + pose.column_shift + (width - 1) / 2
    weights, sources = [], []
    for row_offset, column_offset in product((0, 1), repeat=2):
        row, column = np.floor(source_row) + row_offset, np.floor(source_column) + column_offset
        weights.append((1 - np.abs(source_row - row)) * (1 - np.abs(source_column - column)))
        sources.append(row.clip(0, height - 1) * width + column.clip(0, width - 1))
    entries = np.tile(np.arange(is_in_disc.sum()), 4), np.concatenate(sources).astype(int)
    spatial = scipy.sparse.csr_array((np.concatenate(weights), entries), (is_in_disc.sum(), height * width))
    spatial.eliminate_zeros()
    channel_mixing = np.eye(channels)
    for pair in vector_pairs:
        channel_mixing[np.ix_(pair, pair)] = [[cosine, -sine * flip], [sine, cosine * flip]]
    return scipy.sparse.kron(spatial, channel_mixing, "csr").astype(np.float32)
