"""Finds the rare class in a table, such as fraud among card payments, and searches for settings."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets, metrics, model_selection, preprocessing
from table_file import read_table

import cnnkit as keras
from cnnkit import layers, plot
from cnnkit.wrappers import KerasClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "path",
    nargs="?",
    type=Path,
    help="a CSV whose last column is 0 or 1, or an .npz with X and y (default: a simulated table)",
)
parser.add_argument("--sep", default=",", help="what separates the CSV's fields")
parser.add_argument("--decimal", default=".", help="its decimal mark")
parser.add_argument("--skiprows", type=int, default=0, help="the lines above its header")
parser.add_argument("--encoding", default="utf-8")
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--trials", type=int, default=6, help="how many settings to try")
parser.add_argument("--out", type=Path, default="out/fraud", help="folder for pictures and logs")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
keras.utils.set_random_seed(args.seed)

csv = args.path
if csv is None or csv.suffix == ".npz":
    if csv is None:
        x, y = datasets.make_classification(
            50_000, 29, n_informative=8, weights=[0.98], flip_y=0, class_sep=2, random_state=0
        )
    else:
        x, y = (np.load(csv)[name] for name in ("X", "y"))
    csv = args.out / "table.csv"
    pd.DataFrame(x).add_prefix("V").assign(Class=y).to_csv(csv, index=False)

table = read_table(
    csv, sep=args.sep, decimal=args.decimal, skiprows=args.skiprows, encoding=args.encoding
)
x, y = table.iloc[:, :-1], table.iloc[:, -1]
(x_train, y_train), (x_test, y_test) = keras.data.split(x, y, stratify=y, seed=args.seed)
scaler = preprocessing.StandardScaler().fit(x_train)
x_train, x_test = scaler.transform(x_train), scaler.transform(x_test)


def build(input_shape, width=10, activation="tanh", learning_rate=1e-3):
    model = keras.Sequential(
        [
            keras.Input(input_shape),
            layers.Dense(width, activation=activation),
            layers.Dense(width // 2, activation=activation),
            layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile(
        keras.optimizers.Adam(learning_rate),
        "binary_crossentropy",
        metrics=[keras.metrics.Precision(name="precision"), keras.metrics.Recall(name="recall")],
    )
    return model


model = build(x_train.shape[1:])
model.summary()
history = model.fit(
    x_train,
    y_train,
    batch_size=2000,
    epochs=args.epochs,
    validation_split=0.1,
    callbacks=[keras.callbacks.TensorBoard(args.out / "logs")],
    verbose=0,
)

# Accuracy says little here: calling every row honest would score about 99%.
scores = model.predict(x_test, batch_size=2000, verbose=0)[:, 0]
names = ["honest", "fraud"]
print(metrics.classification_report(y_test, scores > 0.5, target_names=names, zero_division=0))
print(f"Average precision: {metrics.average_precision_score(y_test, scores):.3f}")
plot.history(history).savefig(args.out / "curves.png")
plot.precision_recall_curve(y_test, scores).savefig(args.out / "precision_recall.png")
plot.confusion_matrix(y_test, scores, names).savefig(args.out / "confusion.png")

search = model_selection.RandomizedSearchCV(
    KerasClassifier(build, epochs=args.epochs, batch_size=2000, verbose=0),
    {"width": [10, 20, 40], "activation": ["tanh", "relu"], "learning_rate": [1e-3, 3e-3, 1e-2]},
    n_iter=args.trials,
    scoring="average_precision",
    cv=3,
    random_state=args.seed,
).fit(x_train, y_train)
print(f"With {search.best_params_}: {search.score(x_test, y_test):.3f}")
print(f"The pictures are in {args.out}. See also: tensorboard --logdir {args.out / 'logs'}")
