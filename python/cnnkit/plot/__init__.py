"""Pictures of training, predictions and what a model has learnt.

Each plot returns its figure. Given `ax`, it draws there instead of on a new one.
"""

from cnnkit.plot.curves import precision_recall_curve, roc_curve
from cnnkit.plot.evidence import grad_cam, grad_cam_array
from cnnkit.plot.inspection import feature_maps, filters
from cnnkit.plot.logs import history
from cnnkit.plot.mistakes import confusion_matrix, wrong_predictions

__all__ = [
    "confusion_matrix",
    "feature_maps",
    "filters",
    "grad_cam",
    "grad_cam_array",
    "history",
    "precision_recall_curve",
    "roc_curve",
    "wrong_predictions",
]
