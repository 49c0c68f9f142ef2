"""The papers' equations, as pure functions on tensors whose rows are samples."""

from uda.functional.features import (
    coral_loss,
    feature_norm_loss,
    multiple_kernel,
    squared_mmd,
    squared_spectral_norm,
)
from uda.functional.grassmann import (
    covariance_spectrum,
    error_bound,
    error_index,
    grassmann_distance,
)
from uda.functional.losses import (
    class_confusion,
    domain_loss,
    entropy,
    nuclear_norm_loss,
    robust_loss,
)
from uda.functional.mixture import (
    Mixture,
    distances_to_centers,
    em_step,
    fit_mixture,
    trust_weights,
)
from uda.functional.schedules import inverse_decay, ramp
from uda.functional.sphere import (
    exp_map,
    log_map,
    radius_bound,
    spherical_center,
    spherical_logits,
    spherical_relu,
    to_sphere,
)
from uda.functional.structure import centroid_loss, inter_class_loss, intra_class_loss

__all__ = [
    "Mixture",
    "centroid_loss",
    "class_confusion",
    "coral_loss",
    "covariance_spectrum",
    "distances_to_centers",
    "domain_loss",
    "em_step",
    "entropy",
    "error_bound",
    "error_index",
    "exp_map",
    "feature_norm_loss",
    "fit_mixture",
    "grassmann_distance",
    "inter_class_loss",
    "intra_class_loss",
    "inverse_decay",
    "log_map",
    "multiple_kernel",
    "nuclear_norm_loss",
    "radius_bound",
    "ramp",
    "robust_loss",
    "spherical_center",
    "spherical_logits",
    "spherical_relu",
    "squared_mmd",
    "squared_spectral_norm",
    "to_sphere",
    "trust_weights",
]
