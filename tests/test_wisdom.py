import json
import random
from pathlib import Path

import numpy as np
import pytest
from arrays_for_tests import assert_same, random_bytes

import cuttpy
from cuttpy import ArraySpec, wisdom
from cuttpy._backends import autotune, backend_for, cpu
from cuttpy._backends.cuda import devices
from cuttpy._backends.executable import ALIGNED
from cuttpy._engine import cache

X = random_bytes((300, 400), np.float32)


def forget():
    autotune.choices.clear()
    wisdom._unapplied.clear()
    cuttpy.plan_cache.clear()


def choice():
    return cuttpy.plan(X)._executable.choice


@pytest.fixture
def saved(tmp_path):
    cuttpy.plan(X, mode="measure")
    assert wisdom.save(tmp_path / "wisdom.json") == 1
    forget()
    return tmp_path / "wisdom.json"


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def test_the_fastest_wins_and_survives_eviction(monkeypatch):
    monkeypatch.setattr(cpu, "time", lambda key, variants: [abs(i - 2) for i in range(len(variants))])
    assert choice() is None
    plan = cuttpy.plan(X, mode="measure")
    assert (
        plan._executable.choice == choice() == cpu.executable(plan.key, None).variants(ALIGNED, True)[2].name
    )
    cuttpy.plan_cache.clear()
    assert choice() == plan._executable.choice
    assert "measured" in plan.explain()


def test_measuring_never_touches_the_users_arrays():
    x, out = X[::-1], np.zeros((400, 600), np.float32)[:, ::-2]
    plan = cuttpy.plan(x, out=out, mode="measure")
    assert not out.any()
    assert_same(plan.execute(x, out=out), x.T)


def test_every_choice_gives_the_same_bytes(device, monkeypatch):
    x = random_bytes((150, 7, 90), np.uint16)
    key = cuttpy.plan(device.put(x)).key
    backend = backend_for(key.device)
    for variant in backend.executable(key, None).variants(ALIGNED, True):
        executable = backend.executable(key, variant.name)
        cuttpy.plan_cache.clear()
        monkeypatch.setattr(cache, "make_executable", lambda key, executable=executable: executable)
        assert_same(device.get(cuttpy.transpose(device.put(x))), x.T)


def test_what_cannot_be_measured():
    assert cuttpy.plan(np.zeros((0, 3)), mode="measure").kernel == "empty"
    with pytest.raises(ValueError, match="real device"):
        cuttpy.plan(ArraySpec((4, 4), "f4", device="sm_90"), mode="measure")
    with pytest.raises(ValueError, match="mode='fast'"):
        cuttpy.plan(X, mode="fast")


def test_another_process_gets_the_choice(saved, python):
    printed = python(f"""
        import cuttpy
        spec = cuttpy.ArraySpec((300, 400), "int32")
        cuttpy.plan(spec)
        print(*cuttpy.wisdom.load({str(saved)!r}), cuttpy.plan(spec)._executable.choice)
    """)
    assert printed == f"1 0 0 {json.loads(saved.read_text())['entries'][0]['recipe']}\n"


@pytest.mark.parametrize(("field", "counts"), [("model", (0, 1, 0)), ("recipe", (0, 0, 1))])
def test_entries_that_do_not_apply_are_counted_and_kept(saved, field, counts):
    edit(saved, lambda document: document["entries"][0].update({field: "direct 999999x1"}))
    before = json.loads(saved.read_text())
    assert wisdom.load(saved) == counts
    assert choice() is None
    wisdom.save(saved)
    assert json.loads(saved.read_text()) == before


def test_a_file_of_format_1_opens_whole(tmp_path):
    released = Path(__file__).parent / "released/wisdom-1.json"
    assert wisdom.load(released) == (0, 2, 0)
    wisdom.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(released.read_text())


def test_the_entries_of_format_1_apply_on_their_hardware(monkeypatch):
    monkeypatch.setattr(cpu, "model", lambda device: "Example CPU (avx2, L2 512 KiB, L3 32768 KiB)")
    monkeypatch.setattr(devices, "present", lambda: ["cuda:0"])
    monkeypatch.setattr(devices, "model", lambda device: "Example GPU (sm_90)")
    monkeypatch.setattr(devices, "architecture", lambda device: "90")
    monkeypatch.setattr(cuttpy._backends.cuda, "model", devices.model)
    assert wisdom.load(Path(__file__).parent / "released/wisdom-1.json") == (2, 0, 0)

    x = random_bytes((300, 800), np.uint8)[:, ::2]
    plan = cuttpy.plan(x, dtype="float32")
    assert plan._executable.planned().recipe.name == "staged 300x200"
    assert_same(plan.execute(x), x.T.astype(np.float32))
    on_gpu = cuttpy.plan_cache._get(cuttpy.plan(X).key._replace(device="cuda:0"))
    assert (on_gpu.choice, on_gpu.kernel) == ("tiled box=16K run=256 order=dst", "tiled")


def test_a_recipe_that_is_not_offered_applies_and_loading_plans_nothing(saved, monkeypatch):
    edit(saved, lambda document: document["entries"][0].update(recipe="staged-streamed 37x11"))
    monkeypatch.delattr(cpu.programs, "candidates")
    assert wisdom.load(saved) == (1, 0, 0)
    assert cuttpy.plan(X)._executable.planned().recipe.box == (37, 11)
    assert_same(cuttpy.transpose(X), X.T)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor(saved, encoding):
    saved.write_text(saved.read_text(), encoding, newline="\r\n")
    assert wisdom.load(saved).applied == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document.update(version=2), "version 2"),
        (lambda document: document.update(version="1"), "must be a positive integer, not '1'"),
        (lambda document: document.pop("format"), "not a wisdom file"),
        (lambda document: document["entries"].append(3), "damaged in entry 2"),
        (lambda document: document["entries"][0]["key"].update(perm=[0, 0]), "not a permutation"),
        (lambda document: document["entries"][0]["key"].update(shape=[400, -1]), "do not describe an array"),
        (lambda document: document.update(padding=" " * (17 << 20)), "larger than 16 MiB"),
    ],
)
def test_a_damaged_file_is_refused_whole(saved, change, message):
    edit(saved, change)
    with pytest.raises(ValueError, match=message):
        wisdom.load(saved)
    assert choice() is None


def test_no_edit_gives_a_wrong_byte_or_an_unclear_error(saved, full):
    rng, text = random.Random(0), saved.read_text()
    pieces = [
        "0",
        "1",
        "-1",
        "9" * 30,
        "null",
        "[]",
        "{}",
        '"',
        "true",
        "1e9",
        "[8, 1600]",
        "x",
        ",",
        "",
        "[" * 5000,
    ]
    outcomes = set()
    for _ in range(20_000 if full else 1000):
        start = rng.choice([rng.randrange(len(text)), text.find("null", rng.randrange(len(text)))])
        saved.write_text(text[:start] + rng.choice(pieces) + text[start + rng.choice([0, 1, 4]) :])
        try:
            outcomes.add(tuple(wisdom.load(saved)))
        except ValueError as error:
            assert str(saved) in str(error)
            outcomes.add("refused")
        else:
            assert_same(cuttpy.transpose(X), X.T)
        forget()
    assert {"refused", (1, 0, 0), (0, 1, 0), (0, 0, 1)} <= outcomes


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    before = saved.read_bytes()

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        wisdom.save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


def test_processes_that_merge_into_one_file_lose_nothing(python, tmp_path):
    python("""
        import os, cuttpy
        from cuttpy._backends import autotune
        from cuttpy._request.key import make_key

        def add(worker):
            for k in range(20):
                autotune.choices.clear()
                autotune.choices["another machine", make_key((worker + 2, k + 2), (1, 0), 4, "cpu")] = "any"
                cuttpy.wisdom.save("wisdom.json", merge=True)

        for worker in range(4):
            if not os.fork():
                add(worker)
                os._exit(0)
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
    """)
    assert [path.name for path in tmp_path.iterdir()] == ["wisdom.json"]
    assert wisdom.load(tmp_path / "wisdom.json").other_device == 80


def test_merging_prefers_our_choice_and_applies_nothing(saved):
    edit(saved, lambda document: document["entries"][0].update(recipe="stale"))
    cuttpy.plan(X[:200], mode="measure")
    assert wisdom.save(saved, merge=True) == 2
    assert len(autotune.choices) == 1
    cuttpy.plan(X, mode="measure")
    assert wisdom.save(saved, merge=True) == 2
    assert "stale" not in saved.read_text()


def test_merging_takes_an_empty_file_and_spares_a_damaged_one(tmp_path):
    path = tmp_path / "wisdom.json"
    path.touch()
    assert wisdom.save(path, merge=True) == 0
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a wisdom file"):
        wisdom.save(path, merge=True)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["notes"]


@pytest.mark.parametrize("merge", [False, True])
def test_a_missing_folder_names_the_file(tmp_path, merge):
    with pytest.raises(FileNotFoundError, match=r"nowhere/wisdom\.json"):
        wisdom.save(tmp_path / "nowhere/wisdom.json", merge=merge)


@pytest.mark.parametrize("merge", [False, True])
def test_a_read_only_file_is_not_replaced(saved, merge):
    before = saved.read_text()
    saved.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*wisdom\.json"):
        wisdom.save(saved, merge=merge)
    assert [each.read_text() for each in saved.parent.iterdir()] == [before]
