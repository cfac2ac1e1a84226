"""On small random indexes, the resolver against trying every combination."""

import itertools
import random
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from gpupip.compat_matrix.findings import Verdict, worst
from gpupip.compat_matrix.inventory import Extent, Inventory
from gpupip.compat_matrix.judge import judge
from gpupip.index_scrapers.catalog import Catalog
from gpupip.index_scrapers.links import Link
from gpupip.index_scrapers.settings import IndexSettings
from tests.support import seeds, stack
from tests.support.targets import target
from tests.support.wheels import wheel

LINUX = {"platform": "linux_x86_64"}
TORCHES = ["2.7.1", "2.10.0", "2.11.0", "2.13.0"]
VARIANTS = ["cu126", "cu128", "cu130"]
KERNELS = ["sm_75", "sm_80", "sm_90", "sm_100a", "sm_120", "compute_80"]
GPUS = ["7.5", "8.6", "9.0", "10.3", "12.0"]


def kernels(rng):
    return " ".join(rng.sample(KERNELS, rng.randint(3, 6)))


def bound(rng):
    return rng.choice(["", "", f"{rng.choice(['>=', '<=', '==', '!='])}{rng.choice(TORCHES)}"])


def random_index(rng):
    """Each project's files: torch, a companion, an extension in no table, and a dependent."""
    builds = rng.sample(list(itertools.product(TORCHES, VARIANTS)), 7)
    torches = [
        stack.torch(f"{version}+{variant}", kernels=kernels(rng), with_runtime=False, **LINUX)
        for version, variant in builds
    ]

    def extension(make, *names):
        torch, variant = rng.choice(builds)
        options = {"kernels": kernels(rng), "torch": torch, **LINUX}
        if rng.random() < 0.5:
            symbols = rng.choice([[], [stack.DISPATCH_SYMBOL], [stack.NEWER_SYMBOL]])
            options |= {"abi": "stable", "symbols": symbols, "requires": [f"torch{bound(rng)}"]}
        else:
            options |= {"requires": [f"torch=={torch}"]}
        return make(*names, variant, **options)

    return {
        "torch": torches,
        "torchvision": [extension(stack.torchvision, f"0.9{n}.0") for n in range(4)],
        "fast-ops": [extension(stack.extension, "fast-ops", f"1.{n}") for n in range(3)],
        "app": [wheel("app", f"1.{n}", requires=[f"torch{bound(rng)}"]) for n in range(2)],
    }


def working_sets(files, requests, machine):
    """Every choice of one file for each project that meets all requirements and runs."""
    with Catalog(IndexSettings(no_index=True)) as catalog:
        choices = [
            [
                catalog.measure(Link.from_url(dist.write("all").absolute().as_uri()), full=True)
                for dist in files[each.name]
            ]
            for each in requests
        ]
    for builds in itertools.product(*choices):
        chosen = {build.name: build for build in builds}
        stated = [Requirement(line) for build in builds for line in build.contents.requires]
        if all(chosen[each.name].version in each.specifier for each in [*requests, *stated]):
            findings = judge(Inventory.of(builds, Extent.RESOLVED, chosen), machine, catalog.matrix)
            if worst(findings) < Verdict.UNKNOWN:
                yield chosen, findings


def rank(pair):
    """The documented order, for requests in which only the stack has a choice. Larger is better."""
    chosen, findings = pair
    torch = chosen["torch"]
    own = [each.code for each in findings if each.package == "torch"]
    return (
        torch.version.release,
        -sum(each.verdict is Verdict.DEGRADED for each in findings),
        -own.count("ptx-jit"),
        -own.count("minor-compatibility"),
        torch.contents.cuda,
        chosen["torchvision"].version,
    )


def pins(builds):
    return {name: str(build.version) for name, build in builds.items()}


@pytest.mark.parametrize("seed", seeds(40, quick=10))
def test_it_finds_the_best_set_whenever_one_works(gpupip, resolve, index, seed):
    rng = random.Random(seed)
    files = random_index(rng)
    index.add(*itertools.chain(*files.values()))
    others = rng.choice([[], [], ["fast-ops"], ["app"], ["app", "fast-ops"]])
    words = [*others, f"torch{bound(rng)}", "torchvision"]
    gpus, driver = rng.sample(GPUS, rng.choice([1, 1, 2])), rng.choice(["575", "580"])
    options = [*(f"--gpu={gpu}" for gpu in gpus), "--driver", driver]
    machine = target(f"{', '.join(gpus)} @ {driver}")

    working = list(working_sets(files, [*map(Requirement, words)], machine))
    result = resolve(*words, *options)
    if not working:
        assert result.code in (1, 3), result
        return
    picked = {name: package["version"] for name, package in result.ok().packages.items()}
    assert picked in [pins(chosen) for chosen, _ in working]

    # As in pip, a dependent is as new as it can be, and the stack is the best that it allows.
    if len(others) == 1:
        newest = max(chosen[others[0]].version for chosen, _ in working)
        assert picked[others[0]] == str(newest)
    rivals = [pair for pair in working if all(pins(pair[0])[n] == picked[n] for n in others)]
    assert picked == pins(max(rivals, key=rank)[0])

    Path("locked.txt").write_text("".join(f"{name}==={pin}\n" for name, pin in picked.items()))
    checked = gpupip("check", "locked.txt", *options, "--platform", "linux_x86_64", "--json")
    assert checked.ok().json["verdict"] == result.json["verdict"]
