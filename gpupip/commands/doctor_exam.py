"""``doctor``, step by step: judge the environment, mend it, run it, and report."""

from __future__ import annotations

from dataclasses import replace

from gpupip.cache import Cache
from gpupip.codes import Code, split_codes
from gpupip.commands.doctor_report import DoctorReport
from gpupip.commands.machines import TargetFinder
from gpupip.compat_matrix.findings import Finding, Verdict, waive
from gpupip.compat_matrix.inventory import Inventory
from gpupip.compat_matrix.judge import is_gpu_build
from gpupip.compat_matrix.matrix import Matrix
from gpupip.compat_matrix.packages import is_support
from gpupip.compat_matrix.rules.imports import judge_imports
from gpupip.compat_matrix.target import Target
from gpupip.doctor.diagnosis import Diagnosis, diagnose
from gpupip.environment import links
from gpupip.environment.environment import Environment
from gpupip.errors import UsageError
from gpupip.index_scrapers.catalog import load_matrix
from gpupip.index_scrapers.settings import IndexSettings
from gpupip.machine.devices import DetectedMachine
from gpupip.machine.interpreter import Interpreter
from gpupip.machine.targets import DriverError, NoGpuError
from gpupip.progress import Progress
from gpupip.settings.config import Config
from gpupip.settings.judge_commands import DoctorSettings
from gpupip.text import command_line, listing

_INSTALLERS = ("pip", "setuptools", "wheel", "uv", "gpupip", links.NAME)


def examine(
    config: DoctorSettings,
    finder: TargetFinder,
    environment: Environment,
    settings: IndexSettings,
    timeout: float | None,
) -> DoctorReport:
    target, machine = _target(finder, environment)
    matrix, cache = load_matrix(settings), Cache(settings.cache_dir)

    def judge(environment: Environment) -> Diagnosis:
        return _waived(config, diagnose(environment, target, matrix, machine, cache))

    if config.fix and config.flag("yes"):
        from gpupip.installer import guard

        guard.repair(environment.interpreter.prefix)
    command = None if config.fix else _fix_command(finder.config)
    report = DoctorReport(judge(environment), machine, config.strict, command)
    if config.fix:
        from gpupip.commands.doctor_fix import fix

        report = fix(finder, report, judge)
    if config.run:
        report = _prove(finder, report, matrix, timeout)
    return report


def _fix_command(config: Config) -> str:
    """The user's own command, less the options that only choose the output."""
    words, rest = [], iter(config.argv)
    for word in rest:
        if word == "--format":
            next(rest, None)
        elif word not in ("--json", "--fix") and not word.startswith("--format="):
            words.append(word)
    return command_line(["gpupip", "doctor", *words, "--fix"])


def _waived(config: Config, diagnosis: Diagnosis) -> Diagnosis:
    codes = dict(split_codes(config.texts("allow")))
    return replace(diagnosis, findings=tuple(waive(diagnosis.findings, codes)))


def _target(
    finder: TargetFinder, environment: Environment
) -> tuple[Target, DetectedMachine | None]:
    """The target, with this machine if that is what it describes."""
    needs_one = any(map(is_gpu_build, environment.builds.values()))
    try:
        target, *others = finder.targets(ask=needs_one)
    except DriverError:
        return finder.cpu_target(), finder.machine
    except NoGpuError:
        if needs_one:
            raise
        return finder.cpu_target(), None
    if others:
        hint = "choose one with --target-name, or judge a lock file with 'gpupip check'"
        raise UsageError("doctor judges an environment for one machine", hint=hint)
    _check_same_python(target, environment.interpreter)
    return target, finder.machine if target.local else None


def _check_same_python(target: Target, python: Interpreter) -> None:
    if not python.matches(target):
        version = ".".join(map(str, python.version[:2]))
        raise UsageError(
            f"{python.prefix} is Python {version} on {python.platform}, and the target is not",
            hint="leave out --platform and --python-version, or name an environment with --python",
        )


def _prove(
    finder: TargetFinder, report: DoctorReport, matrix: Matrix, timeout: float | None
) -> DoctorReport:
    from gpupip.doctor import compare_run, trial

    diagnosis, progress = report.diagnosis, finder.reporter.progress()
    wanted = diagnosis.target.gpus
    present = {gpu.arch for gpu in finder.machine.gpus} if wanted else set()
    gpus = [gpu for gpu in wanted if gpu.arch in present]
    results = trial.run_trial(
        diagnosis.environment.interpreter,
        diagnosis.environment.builds.values(),
        gpus,
        timeout=timeout or trial.TIMEOUT,
        progress=progress,
    )
    failed = _failed_imports(diagnosis, matrix, timeout or trial.TIMEOUT, progress)
    absent = [gpu for gpu in wanted if gpu not in gpus]
    broken = report.driver_is_broken
    findings = compare_run.reconcile(diagnosis.findings, results, on_target=not (absent or broken))
    findings += failed
    if absent and results:
        rest = "" if gpus else ", so the jobs ran on the CPU"
        message = f"nothing was run on {listing(absent)}: this machine has no such GPU{rest}"
        findings.append(Finding(Code.NOT_RUN, Verdict.UNKNOWN, None, message))
    proven = _waived(finder.config, replace(diagnosis, findings=tuple(findings)))
    return replace(report, diagnosis=proven, results=results, predicted=diagnosis.verdict)


def _failed_imports(
    diagnosis: Diagnosis, matrix: Matrix, timeout: float, progress: Progress
) -> list[Finding]:
    """Of the packages that nothing else requires. Those with GPU code have a job of their own."""
    from gpupip.doctor.imports import try_imports

    environment, target = diagnosis.environment, diagnosis.target
    builds, python = environment.builds, environment.interpreter
    required = {need.name for each in builds.values() for need in each.requirements(target)}
    names = {
        name: ()
        for name, build in builds.items()
        if not (name in required or name in _INSTALLERS or is_gpu_build(build) or is_support(name))
        if diagnosis.verdict_of(name) is not Verdict.FAILS
    }
    installed = environment.distributions
    _, failures = try_imports(python, installed, names, timeout=timeout, progress=progress)
    inventory = replace(Inventory.of(builds.values()), failed_imports=tuple(failures))
    return list(judge_imports(inventory, target, matrix))
