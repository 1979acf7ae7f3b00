"""Turn timings into JSON, tables and a plot. A row is a case's group, name and seconds by contender."""

import json
from statistics import geometric_mean

# What the hardware allows: a copy, and on the host one with streaming stores.
LIMITS = "copy", "stream"


def libraries(rows):
    names = dict.fromkeys(name for row in rows for name in row["seconds"])
    return sorted((name for name in names if name not in LIMITS), key=lambda name: name != "cuttpy")


def share(row, name):
    return row["seconds"]["copy"] / row["seconds"][name]


def share_of_stream(row):
    """Streaming is no limit for arrays that stay in cache, where the plain copy is faster."""
    return min(row["seconds"][name] for name in LIMITS) / row["seconds"]["cuttpy"]


def lead(row):
    """Our speed over that of the best other library."""
    seconds = row["seconds"]
    return min(time for name, time in seconds.items() if name not in (*LIMITS, "cuttpy")) / seconds["cuttpy"]


def table(head, lines):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [head, ["---"] * len(head), *lines])


def races(heading, seconds):
    """`seconds` has, for each job, the time of each call by its name."""
    lines = [
        [job, name, f"{time * 1e6:,.1f}", f"{time / times['cuttpy']:.2f}"]
        for job, times in seconds.items()
        for name, time in times.items()
    ]
    return table([heading, "Call", "µs", "Over cuttpy's time"], lines)


def mean_and_worst(values):
    return f"{geometric_mean(values):.2f} ({min(values):.2f})" if values else ""


def summary(rows):
    names, lines = libraries(rows), []
    more = {"cuttpy over the best peer": lead}
    if all("stream" in row["seconds"] for row in rows):
        more["cuttpy's share of a streaming copy"] = share_of_stream
    for group in dict.fromkeys(row["group"] for row in rows):
        chosen = [row for row in rows if row["group"] == group]
        shares = [[share(row, name) for row in chosen if name in row["seconds"]] for name in names]
        shares += [list(map(figure, chosen)) for figure in more.values()]
        lines.append([f"{group} ({len(chosen)})", *map(mean_and_worst, shares)])
    return table(["Cases", *names, *more], lines)


def by_case(rows):
    names = libraries(rows)
    lines = [
        [row["name"], f"{row['seconds']['cuttpy'] * 1e6:,.1f}"]
        + [f"{share(row, name):.2f}" if name in row["seconds"] else "" for name in names]
        for row in rows
    ]
    return table(["Case", "cuttpy, µs", *names], lines)


def plot(rows, title, path):
    from matplotlib.figure import Figure

    rows = [row for row in rows if row["group"] not in ("small", "sizes")] or rows
    figure = Figure(figsize=(max(6, len(rows) / 7), 5), layout="constrained")
    axes = figure.subplots()
    for name, marker in zip(libraries(rows), "os^vDP", strict=False):
        points = [(x, share(row, name)) for x, row in enumerate(rows) if name in row["seconds"]]
        axes.scatter(*zip(*points, strict=True), s=22 if name == "cuttpy" else 10, marker=marker, label=name)
    axes.axhline(1, color="grey", linewidth=0.8)
    axes.set_xticks(range(len(rows)), [row["name"] for row in rows], rotation=90, fontsize=7)
    axes.set(title=title, ylabel="share of a copy's speed", ylim=(0, None), xlim=(-1, len(rows)))
    axes.grid(axis="x", linewidth=0.2)
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=110)


def write(folder, stem, machine, rows, **extra):
    """Writes stem.json, stem.md and stem.png, and returns the summary."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{stem}.json").write_text(json.dumps({"machine": machine, "cases": rows, **extra}, indent=1))
    text = f"Share of a copy's speed on {machine}: the geometric mean, and the worst case.\n\n{summary(rows)}"
    (folder / f"{stem}.md").write_text(f"{text}\n\n{by_case(rows)}\n", encoding="utf-8")
    plot(rows, machine, folder / f"{stem}.png")
    return text
