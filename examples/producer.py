"""Publishes a training job and waits for the model.

With WARIFU_PROFILE set it uses that cluster. Without, all parties run in this process.
"""

import os

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from warifu.client import connect

wine = load_wine()
x, x_new, y, y_new = train_test_split(wine.data, wine.target_names[wine.target], random_state=0)

# A file's path or a DataFrame works in place of these dicts of columns.
table = dict(zip(wine.feature_names, x.T, strict=True)) | {"cultivar": y}
new_rows = dict(zip(wine.feature_names, x_new.T, strict=True))

with connect(os.environ.get("WARIFU_PROFILE")) as client:
    job = client.train(table, target="cultivar", epochs=100)
    print(f"Published job {job.id}.")
    model = job.result(on_progress=lambda progress: print(f"Step {progress.step} of {progress.steps}"))

print(f"Held-out accuracy: {(model.predict(new_rows) == y_new).mean():.1%}")
