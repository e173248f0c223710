"""Each suite lists its runs and its targets. A run that two suites list is made once."""

from dataclasses import dataclass, field

from benchmarks import targets
from benchmarks.startup import PROGRAMS
from benchmarks.targets import faster, ratio, under
from benchmarks.workloads import SMALL, SURVEY

# A job is named as "module.function", so that only the child process imports it.
CONTENDERS = {
    "chunkpca": ("ours.fit", {}),
    "plain read": ("reading.plain_read", {}),
    "floor": ("reading.floor", {}),
    "scikit-learn": ("peers.scikit_learn", {}),
    "scikit-learn float64": ("peers.scikit_learn", {"dtype": "float64"}),
    "IncrementalPCA": ("peers.incremental", {}),
    "Intel": ("peers.incremental", {"intel": True}),
    "Intel float64": ("peers.incremental", {"intel": True, "dtype": "float64"}),
    "dask cov": ("peers.dask_cov", {}),
    "dask SVD": ("peers.dask_svd", {}),
    "dask SVD, threaded BLAS": ("peers.dask_svd", {"blas_threads": None}),
    "dask-ml": ("peers.dask_ml", {}),
    "dask-ml full": ("peers.dask_ml", {"svd_solver": "full"}),
    "xeofs": ("peers.xeofs", {}),
}
OURS = "chunkpca"


@dataclass(frozen=True)
class Run:
    case: str
    contender: str
    workload: str
    job: str
    options: dict = field(default_factory=dict)
    optional: bool = False  # slow, and needed by no target


def run(case, contender, job="ours.fit", on=None, optional=False, **options):
    return Run(case, contender, on or case, job, options, optional)


def usual(case, *contenders, optional=False):
    return [Run(case, name, case, *CONTENDERS[name], optional) for name in contenders]


def forced(case, solver):
    return run(case, f"{OURS} {solver}", solver=solver)


def tall():
    for case, peer in [("tall", "Intel float64"), ("embed", "dask cov")]:
        yield from usual(case, OURS, "plain read", "Intel", "Intel float64", peer, "scikit-learn")
        yield from usual(case, "dask cov", "IncrementalPCA", "dask-ml full", optional=True)
        yield under(case, OURS, "memory", 500)
    yield from usual("illcond", OURS, "plain read", "IncrementalPCA", "scikit-learn")
    yield from usual("illcond", "Intel", "dask cov", "dask-ml full", optional=True)
    yield faster("tall", "Intel float64", 2.2)
    yield faster("tall", "Intel", 1.8)
    yield faster("embed", "Intel float64", 3)
    yield faster("embed", "dask cov", 3)
    yield faster("embed", "Intel", 2)
    yield faster("illcond", "IncrementalPCA", 3)
    yield faster("illcond", "IncrementalPCA", 4)
    yield from (faster(case, "scikit-learn", 1) for case in ["tall", "embed", "illcond"])
    yield run("reduce", OURS, "ours.command", "tall", name="reduce")
    yield run("reduce", "IncrementalPCA", "peers.incremental", "tall", scores=True, dtype=float)
    yield run("reduce", "dask-ml full", "peers.dask_ml", "tall", scores=True, svd_solver="full")
    yield targets.faster_than_right_peers("reduce", 3)


def wide():
    for case in ["wide", "square"]:
        yield from usual(case, OURS, "plain read", "dask SVD", "scikit-learn")
        yield from usual(case, "dask SVD, threaded BLAS", "dask-ml", "xeofs", optional=True)
        yield run(case, f"{OURS} 512MB", memory="512MB")
        yield faster(case, "dask SVD", 2)
        yield faster(case, "dask SVD", 3)
        yield faster(case, "scikit-learn", 1)
        yield faster(case, "dask SVD", 1.2, f"{OURS} 512MB")
        yield under(case, f"{OURS} 512MB", "memory", 512)
        yield from (targets.forecast(case, name) for name in [OURS, f"{OURS} 512MB"])
    for case in ["wide-columns", "wide-tiles"]:
        yield from usual(case, OURS, "plain read")
        yield ratio("seconds", (case, OURS), ("wide", OURS), 1.5)
    for shape in ["narrow", "broad"]:
        once, tenfold = [(f"{shape}-{times}", f"{OURS} 256MB") for times in ["1x", "10x"]]
        yield from (run(*pair, memory="256MB") for pair in [once, tenfold])
        yield ratio("seconds", tenfold, once, 11)
        yield ratio("memory", tenfold, once, 1.2)
        yield under(*tenfold, "memory", 256)
    solvers = {
        "narrow-1x": ["covariance", "tsqr", "sketch"],
        "wide": ["gram"],
        "broad-1x": ["krylov"],
    }
    for case, names in solvers.items():
        for solver in names:
            yield forced(case, solver)
            yield targets.forecast(case, f"{OURS} {solver}")


def sparse():
    for case in ["sparse-tall", "sparse-wide"]:
        yield run(case, OURS, via="sparse")
        yield run(case, "ARPACK", "peers.scikit_learn", via="sparse", svd_solver="arpack")
        yield faster(case, "ARPACK", 2)


def labelled():
    preparation = {"weights": "coslat", "anomalies": "time.month"}
    yield run("field", OURS, via="xarray", scores=True, **preparation)
    yield run("field", f"{OURS} bare matrix", on="wide", via="dask", scores=True)
    yield run("field", f"{OURS} by path", scores=True, **preparation)
    yield run("field", f"{OURS} bare matrix by path", on="wide", scores=True)
    yield ratio(
        "seconds", ("field", f"{OURS} by path"), ("field", f"{OURS} bare matrix by path"), 1.3
    )
    yield from usual("field", "xeofs")
    yield faster("field", "xeofs", 5)
    yield ratio("seconds", ("field", OURS), ("field", f"{OURS} bare matrix"), 1.3)


def stream():
    for case in ["tall", "embed"]:
        yield from usual(case, OURS, "IncrementalPCA")
        yield run(case, f"{OURS} partial_fit", "ours.partial_fit")
        yield faster(case, "IncrementalPCA", 5, f"{OURS} partial_fit")
        yield run(f"{case}-by-100", OURS, "ours.partial_fit", case, rows=100)
        yield run(f"{case}-by-100", "IncrementalPCA", "peers.incremental", case, rows=100)
        yield faster(f"{case}-by-100", "IncrementalPCA", 2)
        one, two, saving = f"{OURS} 1 worker", f"{OURS} 2 workers", f"{OURS} checkpoint"
        yield run(case, one, "ours.fit_on_workers", workers=1)
        yield run(case, two, "ours.fit_on_workers", workers=2)
        yield faster(case, one, 1.7, two)
        yield ratio("seconds", (case, two), (case, OURS), 1.25)
        yield run(case, saving, checkpoint=True)
        yield ratio("seconds", (case, saving), (case, OURS), 1.05)
    for until in ["graph", "first chunk"]:
        yield run("10TB", f"{OURS} {until}", "ours.lazy_array", "medium", until=until)
        yield under("10TB", f"{OURS} {until}", "seconds", 10)
        yield under("10TB", f"{OURS} {until}", "memory", 1000)


def small():
    for w in SMALL:
        how = {"via": "numpy", "loops": min(100, max(2, 10**7 // (w.shape[0] * w.shape[1])))}
        yield run(w.name, OURS, **how)
        yield run(w.name, "scikit-learn full", "peers.scikit_learn", svd_solver="full", **how)
        yield faster(w.name, "scikit-learn full", 1, slack=0.001)
    yield from (run("startup", name, "startup.process", "150x4", program=name) for name in PROGRAMS)
    yield faster("startup", "scikit-learn", 1)
    yield faster("startup", "scikit-learn", 4, f"{OURS} --help")


def survey():
    for w in SURVEY:
        (n, d), case = w.shape, w.name
        yield from usual(case, OURS, "floor")
        if d <= 1000:
            yield from usual(case, "Intel float64", "scikit-learn float64")
            yield from usual(case, "dask cov", optional=True)
        elif n <= 1000:  # noise flattens this spectrum, so dask SVD would need dozens of steps
            exact = {"dtype": "float64", "svd_solver": "full"}
            yield run(case, "scikit-learn full", "peers.scikit_learn", **exact)
        else:
            yield from usual(case, "dask SVD")
            yield from usual(case, "scikit-learn", optional=True)
        # Solvers that could plausibly win; elsewhere one needs several times the arithmetic.
        rivals = {
            "covariance": d <= 3000,
            "tsqr": d <= 64,
            "gram": n <= 4000,
            "krylov": d >= 500,
        }
        yield from (forced(case, solver) for solver, close in rivals.items() if close)
        yield ratio("seconds", (case, OURS), (case, "floor"), 1.5)
        yield targets.faster_than_right_peers(case, 2)
        yield targets.good_choice(case)


def features():
    interfaces = ["numpy", "dask", "path", "xarray"]
    yield from (run("fit", f"{OURS} {via}", on="medium", via=via) for via in interfaces)
    yield run("fit", "scikit-learn", "peers.scikit_learn", "medium", via="numpy")
    yield run("fit", "xeofs", "peers.xeofs", "medium")
    for name in ["transform", "inverse_transform", "reconstruction_error", "hotelling_t2"]:
        for via in interfaces:
            yield run(name, f"{OURS} {via}", "ours.method", "medium", name=name, via=via)
        yield run(name, "scikit-learn", "peers.scikit_learn_method", "medium", name=name)
    for name in ["merge", "save", "load", "rotate", "iterate"]:
        yield run(name, OURS, "ours.model_task", "medium", name=name)
    for name in ["transform", "inverse_transform", "save", "load", "rotate"]:
        yield run(name, "xeofs", "peers.xeofs_method", "medium", name=name)
    for name in ["fit", "transform", "restore", "merge"]:
        case = "inverse_transform" if name == "restore" else name
        yield run(case, f"{OURS} command", "ours.command", "medium", name=name)


def huge():
    for case in ["huge-tenth", "huge-whole"]:
        yield run(case, OURS, "ours.command", name="reduce")
    yield ratio("memory", ("huge-whole", OURS), ("huge-tenth", OURS), 1.2)


SUITES = {
    "tall": tall,
    "wide": wide,
    "sparse": sparse,
    "field": labelled,
    "stream": stream,
    "small": small,
    "survey": survey,
    "features": features,
    "huge": huge,
}
