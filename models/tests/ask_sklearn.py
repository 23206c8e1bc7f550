"""Fit scikit-learn's peers of the models, and score predictions by its metrics. Reads and prints JSON."""

import json
import sys

import numpy as np
from sklearn import ensemble, linear_model, metrics, multiclass, neighbors, neural_network, svm, tree  # type: ignore
from sklearn.preprocessing import StandardScaler  # type: ignore

REGRESSORS = {
    "lr": linear_model.Ridge(),
    "svm": svm.SVR(),
    "knn": neighbors.KNeighborsRegressor(),
    "tree": tree.DecisionTreeRegressor(min_samples_leaf=10),
    "forest": ensemble.RandomForestRegressor(max_features=2, random_state=0),
    "mlp": neural_network.MLPRegressor(random_state=0),
    "boost": ensemble.HistGradientBoostingRegressor(),
}
CLASSIFIERS = {
    "lr": multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    "svm": multiclass.OneVsRestClassifier(svm.SVC()),
    "knn": neighbors.KNeighborsClassifier(),
    "tree": multiclass.OneVsRestClassifier(tree.DecisionTreeClassifier(min_samples_leaf=10, random_state=0)),
    "forest": ensemble.RandomForestClassifier(random_state=0),
    "mlp": neural_network.MLPClassifier(random_state=0),
    "boost": ensemble.HistGradientBoostingClassifier(),
}

asked = json.load(sys.stdin)
labels, truth = np.array(asked["labels"]), np.array(asked["truth"])
x, unseen = (np.reshape(asked[key], (len(rows), -1)) for key, rows in [("x", labels), ("unseen", truth)])
scaler, answers = StandardScaler().fit(x), {}
x, unseen = scaler.transform(x), scaler.transform(unseen)
for name, model in (REGRESSORS if asked["is_number"] else CLASSIFIERS).items():
    if asked["is_number"]:
        found = model.fit(x, (labels - labels.mean()) / labels.std()).predict(unseen) * labels.std() + labels.mean()
        skill = metrics.r2_score(truth, found)
    else:
        skill = metrics.matthews_corrcoef(truth, model.fit(x, labels).predict(unseen))
        found = np.eye(3)[model.predict(unseen).astype(int)] if name == "svm" else model.predict_proba(unseen)
    answers[name] = [found.ravel().tolist(), skill]
json.dump(answers, sys.stdout)
