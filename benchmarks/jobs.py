"""Every job: its table, its size and its contenders."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks import linear_jobs, report_jobs, tables, tree_jobs
from benchmarks.workload import make_classification, make_regression


@dataclass(frozen=True)
class Job:
    title: str
    table: Callable
    rows: int
    contenders: dict[str, Callable]  # The first word of each name is its package.
    quality: str = "accuracy"
    # Untimed work for a contender, whose result it gets before the table.
    setup: dict[str, Callable] = field(default_factory=dict)
    targets: tuple[float, float] = (1, 1)  # The speed-ups aimed for, on a CPU and on a GPU.
    gpu_rows: int | None = None
    host_data_target: float | None = None  # A second one on a GPU, with the upload counted.

    def target_on(self, device, device_data=True):
        if device == "gpu" and not device_data and self.host_data_target:
            return self.host_data_target
        return self.targets[device == "gpu"]

    def rows_on(self, device):
        return (device == "gpu" and self.gpu_rows) or self.rows


def pair(ours, theirs):
    return {"jaxcart": ours, "scikit-learn": theirs}


def boosters(rounds):
    lightgbm = partial(tree_jobs.boost_lightgbm, rounds=rounds)
    return {
        "xgboost": partial(tree_jobs.boost_xgboost, rounds=rounds),
        "lightgbm by row": partial(lightgbm, layout="row"),
        "lightgbm by column": partial(lightgbm, layout="col"),
    }


def forests(job=tree_jobs.grow_forest, **options):
    fits = pair(tree_jobs.forest_jaxcart, tree_jobs.forest_sklearn)
    return {name: partial(job, fit=fit, **options) for name, fit in fits.items()}


def full_trees(**options):
    ours = partial(tree_jobs.fit_jaxcart, max_depth=30, **options)
    return pair(ours, partial(tree_jobs.fit_sklearn, max_depth=30))


def with_model(title, rows, work, fits, table=make_classification, targets=(1, 1)):
    return Job(title, table, rows, pair(work, work), setup=fits, targets=targets)


def public_jobs(name, rows):
    table, is_number = partial(tables.public, name=name), name == "diamonds"
    quality = "R2" if is_number else "accuracy"
    jobs = {
        f"tune-{name}": Job("Tuning", table, rows, TUNE, quality),
        f"tree-{name}": Job("One full tree", table, rows, full_trees(), quality),
        f"forest-{name}": Job("100 trees, scored out of bag", table, rows, OUT_OF_BAG, quality),
    }
    logistic = Job("Logistic fit", table, rows, linear_jobs.RIDGE_FIT, "log loss")
    return jobs if is_number else jobs | {f"logistic-{name}": logistic}


TUNE = {"jaxcart": tree_jobs.tune_jaxcart} | boosters(11)
TUNE_BESIDE_TREES = pair(tree_jobs.tune_jaxcart, tree_jobs.folds_sklearn)
OUT_OF_BAG = forests(tree_jobs.grow_forest_out_of_bag)
A_TREE = pair(
    partial(tree_jobs.tree_to_predict, make=tree_jobs.cart),
    partial(tree_jobs.tree_to_predict, make=tree_jobs.sklearn_tree),
)
A_FOREST = forests(tree_jobs.forest_to_predict)
A_LOGIT = pair(linear_jobs.logit_jaxcart, linear_jobs.logit_sklearn)
GLMNET = {"glmnet": linear_jobs.start_glmnet}

TUNING = {
    "tune": Job("10 folds x 50 cp, depth 10", make_classification, 10**6, TUNE, targets=(2, 10)),
    "tune-10m": Job("Tuning", make_classification, 10**7, TUNE, targets=(2, 5), host_data_target=4),
    "tune-regression": Job(
        "Tuning, regression", make_regression, 10**6, TUNE, "R2", targets=(1.5, 5)
    ),
    "tune-sklearn": Job(
        "Tuning, beside only 11 fits",
        make_classification,
        10**5,
        TUNE_BESIDE_TREES,
        targets=(20, 1),
    ),
    "titanic": Job(
        "10 folds x 50 cp, beside a search that regrows",
        tables.titanic,
        792,
        pair(tree_jobs.titanic_jaxcart, tree_jobs.titanic_sklearn),
        targets=(30, 1),
    ),
    "tune-weights": Job("Tuning with weights", tables.weighted, 400_000, TUNE),
    "tune-frame": Job("Tuning on text and missing values", tables.frame, 400_000, TUNE),
    "tune-wide": Job("Tuning on 1,000 features", tables.wide, 5000, TUNE),
    "tune-classes": Job("Tuning on 10 classes", tables.ten_classes, 50_000, TUNE_BESIDE_TREES),
    "xval": Job(
        "xval=10, beside only 11 fits",
        make_classification,
        50_000,
        pair(tree_jobs.xval_jaxcart, tree_jobs.folds_sklearn),
    ),
    "leave-one-out": Job(
        "Leave-one-out on Titanic",
        tables.titanic,
        792,
        pair(tree_jobs.leave_one_out_jaxcart, tree_jobs.leave_one_out_sklearn),
    ),
}

TREES = {
    "tree": Job(
        "One tree of depth 10",
        make_classification,
        10**6,
        {"jaxcart": tree_jobs.fit_jaxcart} | boosters(1),
        targets=(2, 3),
    ),
    "tree-full": Job("One full tree", make_regression, 100_000, full_trees(), "R2"),
    "tree-small": Job("One full tree", make_classification, 3000, full_trees()),
    "tree-exact": Job("max_bins=None", make_classification, 30_000, full_trees(max_bins=None)),
}

FORESTS = {
    "forest": Job(
        "100 full trees", make_classification, 10**5, forests(), targets=(3, 50), gpu_rows=10**6
    ),
    "forest-500": Job("500 full trees", make_classification, 10**5, forests(n_estimators=500)),
    "forest-regression": Job("100 regression trees", make_regression, 50_000, forests(), "R2"),
    "forest-classes": Job("100 trees on 10 classes", tables.ten_classes, 20_000, OUT_OF_BAG),
    "forest-wide": Job("100 trees on 1,000 features", tables.wide, 5000, forests()),
    "forest-titanic": Job(
        "500 trees",
        tables.titanic,
        792,
        forests(tree_jobs.grow_forest_out_of_bag, n_estimators=500),
    ),
}

PREDICTIONS = {
    "predict-tree": with_model(
        "A tree of depth 10", 10**6, tree_jobs.predict, A_TREE, targets=(2, 1)
    ),
    "predict-forest": with_model(
        "100 full trees", 10**6, tree_jobs.predict, A_FOREST, targets=(2, 20)
    ),
    "predict-frame": with_model(
        "100 full trees, on text and missing values",
        10**5,
        tree_jobs.predict,
        A_FOREST,
        tables.frame,
    ),
    "predict-logistic": with_model("A logistic model", 10**6, tree_jobs.predict, A_LOGIT),
    "one-row-tree": with_model("Predict one row", 10**4, tree_jobs.predict_one_row, A_TREE),
    "one-row-forest": with_model("Predict one row", 10**4, tree_jobs.predict_one_row, A_FOREST),
}

LINEAR = {
    "logistic": Job(
        "Logistic fit",
        make_classification,
        10**6,
        linear_jobs.LOGISTIC_FIT,
        "gradient",
        targets=(2, 30),
    ),
    "lasso": Job(
        "Lasso logistic, 10 folds x 30 penalties",
        make_classification,
        10**5,
        linear_jobs.LASSO_SEARCH,
        "log loss",
        GLMNET,
        targets=(2, 20),
    ),
    "path": Job(
        "A path of 30 penalties",
        make_classification,
        10**5,
        linear_jobs.LASSO_PATH,
        "log loss",
        GLMNET,
    ),
    "logistic-frame": Job(
        "On text and missing values", tables.frame, 200_000, linear_jobs.RIDGE_FIT, "log loss"
    ),
    "logistic-classes": Job(
        "On 10 classes", tables.ten_classes, 10**5, linear_jobs.RIDGE_FIT, "log loss"
    ),
    "logistic-wide": Job(
        "On 1,000 features", tables.wide, 20_000, linear_jobs.RIDGE_FIT, "log loss"
    ),
    "least-squares": Job("Least squares", make_regression, 10**6, linear_jobs.LEAST_SQUARES, "R2"),
}

REPORTS = {
    "roc": Job(
        "A ROC curve",
        tables.scores,
        10**6,
        pair(report_jobs.roc_jaxcart, report_jobs.roc_sklearn),
        "AUC",
    ),
    "evaluate": Job(
        "All metrics, beside only three",
        tables.scores,
        10**6,
        pair(report_jobs.evaluate_jaxcart, report_jobs.evaluate_sklearn),
        "AUC",
    ),
    "compare": Job(
        "A tree and a logit on 10 folds",
        make_classification,
        30_000,
        pair(report_jobs.compare_jaxcart, report_jobs.compare_sklearn),
    ),
    "save-load": with_model("Save and load 100 trees", 30_000, report_jobs.round_trip, A_FOREST),
}

PUBLIC = (
    public_jobs("adult", 32_561) | public_jobs("bank", 45_211) | public_jobs("diamonds", 53_940)
)

JOBS = TUNING | TREES | FORESTS | PREDICTIONS | LINEAR | REPORTS | PUBLIC
