"""Tells tumours from healthy tissue in patches that stay on disk, in a MATLAB v7.3 file."""

import argparse
from pathlib import Path

import numpy as np
from patch_file import write_patches
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

import cnnkit as keras
from cnnkit import data, layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "path",
    nargs="?",
    type=Path,
    help="a folder with train.mat, val.mat and test.mat, or lung-ct.npz to write them from "
    "(default: simulated patches)",
)
parser.add_argument("--channels", nargs="+", default=["ct"], help="a variable for each channel")
parser.add_argument("--epochs", type=int, default=40)
parser.add_argument("--out", type=Path, default="out/tumour_patches", help="for the .mat files")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
keras.utils.set_random_seed(args.seed)
folder = args.path if args.path and args.path.is_dir() else write_patches(args.path, args.out)


def open_patches(name: str):
    """Opens patches of (channels, height, width), and their labels. No pixels are read yet."""
    path = folder / f"{name}.mat"
    x = data.stack([data.open_array(path, channel) for channel in args.channels], axis=1)
    return x, np.ravel(data.open_array(path, "label"))


(x_train, y_train), validation, (x_test, y_test) = map(open_patches, ["train", "val", "test"])

keras.config.set_image_data_format("channels_first")
model = keras.Sequential(
    [
        keras.Input(x_train.shape[1:]),
        # Each epoch sees new shifts and rotations, and none is ever stored.
        layers.RandomTranslation(0.05, 0.05),
        layers.RandomRotation(0.5),
        layers.Conv2D(64, 5, activation="relu"),
        layers.Dropout(0.5),
        layers.Conv2D(64, 5, activation="relu"),
        layers.MaxPooling2D(),
        layers.Dropout(0.5),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(32, 3, activation="relu"),
        layers.Dropout(0.5),
        layers.Flatten(),
        layers.Dense(512, activation="relu", name="features"),
        layers.Dropout(0.5),
        layers.Dense(2, activation="softmax"),
    ]
)
optimizer = keras.optimizers.SGD(0.02, momentum=0.9, nesterov=True, decay=1e-4)
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
stopping = keras.callbacks.EarlyStopping("val_auc", patience=10, restore_best_weights=True)
model.fit(
    x_train,
    y_train,
    batch_size=100,
    epochs=args.epochs,
    validation_data=validation,
    callbacks=[stopping],
)
print(f"ROC AUC of the net: {roc_auc_score(y_test, model.predict(x_test, verbose=0)[:, 1]):.3f}")

extractor = keras.Model(model.inputs[0], model.get_layer("features").output)
train_features, test_features = (extractor.predict(x, verbose=0) for x in (x_train, x_test))
machine = SVC(class_weight="balanced").fit(train_features, y_train)
print(f"ROC AUC of an SVC: {roc_auc_score(y_test, machine.decision_function(test_features)):.3f}")
forest = RandomForestClassifier(min_samples_leaf=10).fit(train_features, y_train)
print(
    f"ROC AUC of a forest: {roc_auc_score(y_test, forest.predict_proba(test_features)[:, 1]):.3f}"
)
