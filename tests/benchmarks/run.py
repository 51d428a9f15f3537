"""`make bench`: measure beside tracr, print Markdown tables, and exit with 1 if an output is wrong."""

import argparse
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from growth import growth
from large import LARGE
from noise import LEAST
from workloads import WORKLOADS

from rasp_anchor.atomic import write_atomically

HERE = Path(__file__).parent
LAYOUTS = ("readable", "compact")
PARTS = ("tracr", "large", "growth", "training")


def in_fresh_process(script, *arguments):
    print(f"Measuring {script} {' '.join(arguments)}", file=sys.stderr)
    done = subprocess.run([sys.executable, HERE / script, *arguments], capture_output=True, text=True)
    if done.returncode == -signal.SIGPROF:
        return {"failure": f"over {arguments[-1]} s"}
    if done.returncode and "tracr" in arguments:
        return {"failure": f"ends with status {done.returncode}"}
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), end="\n\n")


def short(number):
    """Three significant figures, such as 1.23 M."""
    rounded = float(f"{number:.3g}")
    thousands = min(3, (len(str(int(rounded))) - 1) // 3)
    return f"{rounded / 1000**thousands:g}{['', ' k', ' M', ' G'][thousands]}"


def times(ratio):
    return f"{float(f'{ratio:.3g}'):,g}"


def seconds(spent):
    return f"{times(spent)} s" if spent >= 1 else f"{times(spent * 1000)} ms"


def megabytes(count):
    return f"{times(count / 1e6)} MB"


def print_ratios(results):
    finished = {name: result for name, result in results.items() if "failure" not in result["tracr"]}
    rows = []

    def row(label, ratio, among=finished):
        ratios = {name: ratio(result) for name, result in among.items()}
        if ratios:
            least = min(ratios, key=ratios.get)
            rows.append([label, times(geometric_mean(ratios.values())), f"{times(ratios[least])} ({least})"])

    for label, field, power in [
        ("Compiles faster", "compile", -1),
        ("Compiles faster by the wall clock", "compile_wall", -1),
        ("Fewer parameters", "parameters", -1),
        ("Fewer layers", "layers", -1),
        ("`run_batch` is faster", "rate", 1),
    ]:
        for layout in LAYOUTS:
            row(f"{label}, {layout}", lambda r, a=layout, f=field, p=power: (r[a][f] / r["tracr"][f]) ** p)
    for layout in LAYOUTS:
        row(
            f"Compiles faster, without tracr's Haiku initialisation, {layout}",
            lambda r, a=layout: (r["tracr"]["compile"] - r["tracr"]["haiku_init"]) / r[a]["compile"],
        )
    for layout in LAYOUTS:
        row(
            f"`run_batch` is faster on its first call, {layout}",
            lambda r, a=layout: r[a]["first_rate"] / r["tracr"]["rate"],
        )
    for layout in LAYOUTS:
        row(
            f"The dense forward pass is faster, {layout}",
            lambda r, a=layout: r[a]["dense_rate"] / r["tracr"]["rate"],
        )
    row("Labelling is faster", lambda r: r["labels"]["rate"] / r["labels"]["interpreter_rate"])
    table(["Times", f"Geometric mean of {len(finished)}", "Least"], rows)

    rows = []
    right = {name: result for name, result in finished.items() if result["tracr"].get("noise_heads")}
    for kind, where in ("heads", "on what the heads read"), ("stream", "in the stream"):
        for layout in ("readable", "compiling", "compact"):
            row(
                f"Tolerates more noise {where}, {layout}",
                # A model that tolerates none counts as tolerating the least that is tried.
                lambda r, a=layout, f=f"noise_{kind}": max(r[a][f], LEAST) / max(r["tracr"][f], LEAST),
                among=right,
            )
    table(["Times", f"Geometric mean of {len(right)}", "Least"], rows)
    shares = [result["tracr"]["haiku_init"] / result["tracr"]["compile"] for result in finished.values()]
    if shares:
        spread = f"{min(shares):.0%} to {max(shares):.0%}"
        print(f"Haiku's initialisation is {median(shares):.0%} of tracr's time (median; {spread})\n")


def print_workloads(results):
    def three(result, field, shown):
        return " / ".join(
            shown(result[who][field]) if field in result[who] else "-" for who in ("tracr", *LAYOUTS)
        )

    rows = []
    for name, result in results.items():
        outcome = result["tracr"].get("failure") or f"{result['tracr']['right']:.0%} right"
        measures = ("compile", seconds), ("parameters", short), ("layers", str), ("rate", short)
        rows.append([name, outcome, *(three(result, *measure) for measure in measures)])
    print("Each cell is tracr / readable / compact.\n")
    table(["Workload", "tracr", "Compile", "Parameters", "Layers", "Sequences a second"], rows)
    columns = ("noise_heads", "{:.2g}".format), ("noise_stream", "{:.2g}".format), ("largest_weight", short)
    rows = [
        [name, *(three(result, *column) for column in columns)]
        for name, result in results.items()
        if result["tracr"].get("noise_heads")
    ]
    table(["Workload", "Noise on what the heads read", "Noise in the stream", "Largest weight"], rows)
    for layout in LAYOUTS:
        peak, name = max((result[layout]["peak_bytes"], name) for name, result in results.items())
        print(f"Most memory in a process that compiles to {layout}: {megabytes(peak)} ({name})\n")


def print_large(results):
    fields = {"parameters": short, "compile": seconds, "peak_bytes": megabytes, "prove": seconds}
    rows = [
        [
            name,
            f"{result['vocab']:,}, {result['max_len']:,}",
            *(shown(result[field]) for field, shown in fields.items()),
        ]
        for name, result in results.items()
    ]
    table(["Compact", "Vocabulary, length", "Parameters", "Compile", "Memory", "Prove"], rows)


def print_growth(series):
    fields = {
        "parameters": short,
        "compile": seconds,
        "compile_bytes": megabytes,
        "run": seconds,
        "run_bytes": megabytes,
    }
    rows = [
        [
            f"{one['grows']} {' → '.join(map(short, one['sizes']))}",
            f"{one['program']}, {one['layout']}",
            *(" → ".join(shown(point[field]) for point in one["points"]) for field, shown in fields.items()),
        ]
        for one in series
    ]
    table(["Grows", "Program", "Parameters", "Compile", "Its memory", "`run_batch`", "Its memory"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--limit", default="50", metavar="SECONDS", help="CPU time for one tracr compile")
    parser.add_argument("--out", default="out/bench.json", help="where to write every figure")
    options = parser.parse_args()
    record = {"workloads": {}}
    if "tracr" in options.parts:
        for name in options.only:
            result = {who: in_fresh_process("measure.py", name, who) for who in (*LAYOUTS, "labels")}
            result["tracr"] = in_fresh_process("measure.py", name, "tracr", options.limit)
            if result["tracr"].get("noise_heads"):
                result["compiling"] = in_fresh_process("measure.py", name, "compiling")
            record["workloads"][name] = result
        print_ratios(record["workloads"])
        print_workloads(record["workloads"])
    if "large" in options.parts:
        record["large"] = {name: in_fresh_process("large.py", name) for name in LARGE}
        print_large(record["large"])
    if "growth" in options.parts:
        record["growth"] = list(growth())
        print_growth(record["growth"])
    if "training" in options.parts:
        record["training"] = in_fresh_process("training_step.py", "--json")
        table(list(record["training"]), [[times(figure) for figure in record["training"].values()]])
    write_atomically(options.out, json.dumps(record, indent=1))
    results = record["workloads"].items()
    wrong = [f"{name} {who}" for name, r in results for who in (*LAYOUTS, "labels") if r[who]["right"] < 1]
    wrong += [name for name, result in record.get("large", {}).items() if not result["right"]]
    if wrong:
        sys.exit(f"Wrong outputs: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
