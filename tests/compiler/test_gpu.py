"""The GPU kernel: on a card if there is one, and else its own IR on CPU threads."""

import functools
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernels import FORMS, fused, on_gpu

import annealjax as aj
from annealjax import devices
from annealjax.compiler.ir.rolled import flattened
from annealjax.compiler.llvm.gpu import kernel, launch
from annealjax.compiler.llvm.gpu.layout import Layout, Memory
from annealjax.compiler.lower.primitives import elementwise
from annealjax.loops import cache, choice, gpu, gpu_trial
from benchmarks import assembly, gpu_code
from benchmarks.emulation import H100, T4
from benchmarks.workloads import LARGER_WORKLOADS, WORKLOADS

START = np.float32([2, -1, 0.5])
RECORD = {"trace": ["position", "diverged", "step"], "every": 4, "tail_mean": 3, "first_hit": 0.9}
ANNEALERS = dict(gpu_code.annealers(["A4"]))
KSA = ANNEALERS["ksa"]
GPU_FORMS = [form for form in FORMS if "GPU" in form]

needs_assembler = pytest.mark.skipif(not assembly.tool("ptxas"), reason="ptxas is for Linux only")


def in_each_form(function, forms=GPU_FORMS):
    """Pairs of a function's result on the emulated kernel and on `scan`."""
    expected = function(backend="scan")
    for form in forms:
        with FORMS[form]():
            yield jax.block_until_ready(function(backend="fused")), expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ANNEALERS)
def test_every_method_follows_scan(name):
    job = aj.objectives.rastrigin, [2, -1, 0.5, 1], ANNEALERS[name].replace(step_size=0.002)
    run = functools.partial(aj.anneal, *job, steps=9, replicas=35, bounds=(-1.1, 3), record=RECORD)
    for ours, scan in in_each_form(run, ["GPU thread", "GPU team"]):
        for field in ("position", "best_position", "best_value", "tail_mean", "first_hit"):
            np.testing.assert_allclose(getattr(ours, field), getattr(scan, field), atol=2e-4)
        for field, values in ours.trace.items():
            np.testing.assert_allclose(values, scan.trace[field], atol=2e-4)


@pytest.mark.slow
def test_a_sweep_gives_each_lane_its_own_cell():
    def objective(x, centre, squared):
        return jnp.where(squared, jnp.sum((x - centre) ** 2), jnp.sum(x**4))

    axes = {"step_size": [0.01, 0.05, 9.0], "centre": [0.0, 1.0], "squared": [True, False]}
    job = objective, START, aj.gle(step_size=1, energy=1), axes
    options = {"steps": 5, "replicas": 3, "args": (0.0, True), "record": {"first_hit": 5.0}}
    for ours, scan in in_each_form(functools.partial(aj.sweep, *job, **options), GPU_FORMS[:3]):
        assert 0 < ours["diverged"].sum() < 36
        for field in ("position", "diverged_step", "first_hit"):
            np.testing.assert_allclose(ours[field], scan[field], rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_a_huge_angle_is_exact_in_float64_too(x64):
    init = np.array([[1, 2, 3, 4], [3e9, 1, 2, 3], [1, 2, -7e20, 3]])
    job = lambda x: jnp.sin(x).sum(), init[0], aj.sa(step_size=0.1, temperature=1e-3)
    for ours, scan in in_each_form(functools.partial(aj.anneal, *job, steps=2, init=init)):
        np.testing.assert_allclose(ours.value, scan.value, atol=1e-12)
        np.testing.assert_allclose(ours.best_position, scan.best_position, rtol=1e-12)


def test_lone_threads_share_no_byte():
    def fun(x):
        return jnp.sum(x**2) + jnp.sum(jnp.where(jnp.roll(x > 0, 1), x, 0.0) ** 2)

    program = gpu.compiler(gpu_code.loop_of(fun, np.ones(24), KSA))._rolled
    owners, widths = {}, set()
    for number, start in Memory.of(program, team=1).starts.items():
        buffer = program.buffers[number]
        widths.add(width := buffer.dtype.itemsize)
        for byte in range(32 * buffer.size * width):
            assert owners.setdefault(32 * start + byte, byte // width % 32) == byte // width % 32
    assert widths == {1, 4}


def test_few_workspaces_serve_many_lanes(monkeypatch):
    monkeypatch.setattr(kernel, "_MOST_WORKSPACE_BYTES", 40_000)
    points = np.random.default_rng(0).normal(size=(150, 50)).astype(np.float32)
    [sums] = fused(jnp.cumsum, points, form="GPU rolled")
    np.testing.assert_allclose(sums, points.cumsum(axis=1), atol=1e-5)


@pytest.mark.slow
def test_the_other_entry_points_run_on_the_kernel(tmp_path, monkeypatch):
    def results():
        job, options = (lambda x: x @ x, START, KSA), {"steps": 9, "replicas": 4}
        stored = aj.sweep(
            *job, {"energy": [1, 2]}, **options, block_size=4, out=tmp_path / str(len(launches))
        )
        resumed = jax.jit(
            jax.vmap(lambda key: aj.resume(aj.anneal(*job, **options, key=key), steps=3).value)
        )
        tuned = aj.tune(*job, "friction", iterations=2, **options)
        found = aj.minimize(
            lambda x: jnp.sum((x - 0.5) ** 2), [(0, 1)] * 2, rng=0, target=1e-12, replicas=8
        )
        return np.hstack(
            [stored["value"].data.ravel(), resumed(np.arange(2)).ravel(), tuned.after.mean, found.x]
        )

    launches, take = [], gpu.take_chunk
    expected = results()
    monkeypatch.setattr(gpu, "take_chunk", lambda *given: launches.append(1) or take(*given))
    monkeypatch.setattr(gpu_trial, "failure", lambda _: None)
    with on_gpu(None):
        launches.append(1)
        np.testing.assert_allclose(results(), expected, rtol=1e-4)
    assert len(launches) > 6


def test_scatters_and_running_sums_are_shared_out():
    places = np.random.default_rng(0).integers(300, size=900)

    def fun(x):
        return jnp.cumsum(x) @ x + jnp.sum(jnp.zeros(300).at[places].add(x) ** 2)

    program = gpu.compiler(gpu_code.loop_of(fun, np.ones(900), KSA))._rolled
    longest = [np.diff(each.chains.starts).max() for each in flattened(program.step) if each.chains]
    assert len(longest) >= 4 and max(longest) <= 30


def test_the_layout_follows_the_program_the_ensemble_and_the_card():
    def layout(fun, start, lanes, card=H100):
        return gpu.compiler(gpu_code.loop_of(fun, start, KSA)).choose(lanes, card)

    alpine, cluster = aj.objectives.alpine, aj.objectives.lennard_jones
    assert layout(alpine, np.ones(12), 2**20) is None
    few, many = (layout(alpine, np.ones(24), lanes) for lanes in (64, 2**20))
    assert few.team > (many.team if many else 1)
    atoms = np.arange(180.0)
    assert layout(cluster, atoms, 4096).in_shared and not layout(cluster, atoms, 4096, T4).in_shared


@pytest.fixture
def new_card(tmp_path, monkeypatch):
    """A function that asks `auto`, as a new process would."""
    monkeypatch.setenv("ANNEALJAX_CACHE", str(tmp_path / "cache"))

    def choose(fun=aj.objectives.alpine, start=START):
        gpu_trial.failure.cache_clear()
        return choice.choose("auto", gpu_code.loop_of(fun, start, KSA), 4096)

    with on_gpu("chosen"):
        yield choose
    gpu_trial.failure.cache_clear()


@pytest.mark.slow
def test_auto_tries_a_card_once_and_leaves_large_products_to_scan(new_card, monkeypatch):
    chosen = []
    jax.make_jaxpr(lambda: chosen.append(new_card()))()
    assert chosen == [("fused", "the kernel passed its trial on this card")]
    monkeypatch.setattr(gpu_trial, "largest_gap", None)
    assert new_card().backend == "fused"
    matrix = np.ones((400, 400), np.float32)
    assert "matrix products" in new_card(lambda x: x @ matrix @ x, np.ones(400)).reason


@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", ["differed from scan", "could not run on this card: no launch"])
def test_auto_keeps_to_scan_where_the_trial_fails(fault, new_card, monkeypatch):
    def faulty(*given, usual=launch.launch):
        if "launch" in fault:
            raise RuntimeError("no launch")
        first, *others = usual(*given)
        return first.at[3, -1].add(0.01), *others

    with monkeypatch.context() as patch:
        patch.setattr(launch, "launch", faulty)
        first = new_card()
    assert first.backend == "scan" and fault in first.reason
    assert new_card() == first


@pytest.mark.parametrize(
    ("platform", "version", "capability", "fuses"),
    [
        ("gpu", "cuda 13", "7.5", True),
        ("gpu", "cuda 12", "7.0", False),
        ("gpu", "rocm 7", "gfx942", False),
        ("tpu", "TPU", "", False),
    ],
)
@needs_assembler
def test_which_devices_have_a_kernel(platform, version, capability, fuses, monkeypatch):
    loop, client = gpu_code.loop_of(jnp.sum, START, KSA), SimpleNamespace(platform_version=version)
    limits = {"core_count": 40, "shared_memory_per_block_optin": 2**16, "device_kind": "Card"}
    device = SimpleNamespace(
        platform=platform, client=client, compute_capability=capability, **limits
    )
    monkeypatch.setattr(devices, "local", lambda: (device,))
    monkeypatch.setattr(gpu_trial, "failure", lambda _: None)
    chosen = choice.choose("auto", loop, 1)
    assert (chosen.backend == "fused") == fuses != ("Card" in chosen.reason)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("asked", "used"), [(None, "HIGHEST"), ("bfloat16", "DEFAULT")])
def test_scan_keeps_float32_in_products_unless_told_otherwise(platform, asked, used):
    matrix = np.ones((5, 3), np.float32)

    def fun(x):
        inner = lax.scan(lambda y, row: (y + jnp.tanh(row @ x), None), 0.0, matrix)[0]
        return jnp.sum(jax.jit(jnp.matmul)(matrix, x) ** 2) + inner

    with jax.default_matmul_precision(asked):
        loop = gpu_code.loop_of(
            fun, START, KSA, record={"trace": lambda now: matrix @ now.position}
        )
    text = gpu_code.traced_chunk(loop, fused=False).lower(lowering_platforms=(platform,)).as_text()
    products = re.findall(r"dot_general.*", text)
    assert len(products) >= 5 and all(f"[{used}, {used}]" in each for each in products)
    assert "custom_call" not in text


@pytest.mark.slow
def test_setting_the_precision_changes_no_value_or_slope(monkeypatch):
    def outcome(scale):
        job = lambda x: jnp.sum((scale * np.eye(3)[::-1] @ x) ** 2), START, KSA
        return aj.anneal(*job, steps=5, replicas=2, backend="scan").value.sum()

    expected = jax.value_and_grad(outcome)(1.5)
    monkeypatch.setattr(
        devices, "local", lambda: (SimpleNamespace(platform="tpu", memory_stats=dict),)
    )
    cache.clear()
    np.testing.assert_allclose(jax.value_and_grad(outcome)(1.5), expected, rtol=1e-5)


@pytest.mark.exhaustive
@needs_assembler
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "layout", [None, Layout(1, False), Layout(8, True), Layout(64, False)], ids=str
)
def test_every_operation_assembles_for_every_card(dtype, layout, x64):
    def observe(now):
        x, y = now.position[:2]
        whole, small = x.astype(int), now.position.astype(np.uint8)
        floats = [getattr(lax, name)(x) for name in elementwise.LIBRARY if name != "atan2"]
        floats += [jnp.arctan2(x, y), x**y, x % y, jnp.tan(x), jnp.ceil(x), jnp.round(x), -x]
        integers = [whole // 3, -abs(whole), ~whole >> 2, small % 3, small.max() > 2]
        others = jnp.any(now.position > 0), now.position.max(), jnp.cumsum(now.position)
        return floats, integers, small.astype(np.int16), x.astype(np.float32), others

    loop = gpu_code.loop_of(jnp.sum, START.astype(dtype), KSA, record={"trace": observe})
    ptx = gpu.compiler(loop).kernel(layout).ptx
    assert b".extern .func" not in ptx
    for architecture in assembly.ARCHITECTURES:
        assert assembly.assemble(ptx, architecture).registers > 0


@pytest.mark.exhaustive
@needs_assembler
@pytest.mark.parametrize("workload", WORKLOADS + LARGER_WORKLOADS, ids=lambda each: each.name)
def test_the_workloads_lower_to_one_launch_in_place_and_spill_nothing(workload):
    loop = gpu_code.loop_of(workload.fun, workload.start, workload.annealer())
    text = gpu_code.traced_chunk(loop, fused=True).lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("__gpu$xla.gpu.ptx") == 1
    assert text.count("output_operand_alias<") == len(jax.tree.leaves(loop.fields))
    compiler = gpu.compiler(loop)
    assert assembly.assemble(compiler.kernel(compiler.choose(4096, H100)).ptx).spilled_bytes == 0
