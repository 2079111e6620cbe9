"""Pictures of training, predictions and what a model has learnt. Each returns its figure."""

from cnnkit.plot.curves import history, precision_recall_curve, roc_curve
from cnnkit.plot.inspection import feature_maps, filters, grad_cam
from cnnkit.plot.mistakes import confusion_matrix, wrong_predictions

__all__ = [
    "confusion_matrix",
    "feature_maps",
    "filters",
    "grad_cam",
    "history",
    "precision_recall_curve",
    "roc_curve",
    "wrong_predictions",
]
