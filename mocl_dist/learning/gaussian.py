"""EPI's task identification: the nearest class mean, by one Mahalanobis distance for all tasks."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

CHUNK_ROWS = 8192  # limits the memory taken by copies in double precision


def class_statistics(embeddings: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """All that is kept of a task's rows: class means and sizes, and the within-class scatter."""
    embeddings = embeddings.cpu()
    _, classes, counts = labels.unique(return_inverse=True, return_counts=True)
    means = torch.stack([embeddings[classes == each].mean(0) for each in range(len(counts))])
    scatter = torch.zeros(embeddings.shape[1], embeddings.shape[1], dtype=torch.float64)
    for rows, their_classes in zip(embeddings.split(CHUNK_ROWS), classes.split(CHUNK_ROWS), strict=True):
        residuals = (rows - means[their_classes]).double()
        scatter += residuals.T @ residuals
    return {"means": means, "counts": counts, "scatter": scatter.float()}


def shared_covariance(statistics: Sequence[Mapping[str, Tensor]]) -> Tensor:
    """The pooled covariance of all tasks, with OAS shrinkage (Chen et al., 2010).

    Shrinkage is needed because few-shot tasks have fewer rows than dimensions. scikit-learn's estimator needs
    the rows themselves, which continual learning may not keep.
    """
    rows = sum(int(task["counts"].sum()) for task in statistics)
    covariance = torch.zeros_like(statistics[0]["scatter"], dtype=torch.float64)
    for task in statistics:
        covariance += task["scatter"].double() / rows
    width = len(covariance)
    identity = torch.eye(width, dtype=torch.float64)
    variance, mean_square = float(covariance.trace()) / width, float(covariance.square().mean())
    spread = (rows + 1) * (mean_square - variance**2 / width)
    if spread <= 0:  # for example with one row in each class; fall back to Euclidean distance
        return identity
    shrinkage = min((mean_square + variance**2) / spread, 1.0)
    return (1 - shrinkage) * covariance + shrinkage * variance * identity


def nearest_task(embeddings: Tensor, statistics: Sequence[Mapping[str, Tensor]]) -> Tensor:
    """For each embedding, the index in `statistics` of the task that has the nearest class mean."""
    means = torch.cat([task["means"] for task in statistics]).double()
    owners = torch.cat([torch.full((len(task["means"]),), n) for n, task in enumerate(statistics)])
    # With one covariance, the nearest mean is the largest of these linear scores.
    directions = torch.linalg.solve(shared_covariance(statistics), means.T)  # [width, classes]
    offsets = (means.T * directions).sum(0) / 2
    nearest = [
        (rows.cpu().double() @ directions - offsets).argmax(-1) for rows in embeddings.split(CHUNK_ROWS)
    ]
    return owners[torch.cat(nearest)]
